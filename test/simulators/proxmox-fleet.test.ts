import assert from "node:assert/strict";
import { test } from "node:test";
import { givenProxmox, versions } from "./proxmox-client";

// What one recorded node with no devices could not show. It follows Proxmox's source.

const DISK = "/dev/disk/by-id/ata-EXAMPLE_1";
const equipped = {
  name: "pve1",
  disks: [{ path: DISK, sizeGib: 4000, serial: "S1" }],
  pci: [{ address: "0000:01:00.0", id: "10de:2204", iommuGroup: 7 }],
  usb: [{ id: "10c4:ea60", port: "1-2.3" }],
};
const three = { nodes: ["pve1", "pve2", "pve3"], storage: "shared" };

test("only root attaches a block device, and the VM needs it to start", async (t) => {
  const { sim, run } = await givenProxmox(t, { nodes: [equipped] });
  const vm = sim.addVm({ name: "nas" });
  const path = `/nodes/pve1/qemu/${vm.vmid}`;
  assert.match(await run(`PUT ${path}/config`, { scsi1: DISK }), /^Only root can pass arbitrary/);
  await sim.api("PUT", `${path}/config`, { scsi1: `${DISK},serial=S1` });
  assert.equal(vm.config.scsi1, `${DISK},serial=S1,size=4000G`);
  assert.match(await run(`POST ${path}/clone`, { newid: 200 }), /unable to parse volume ID/);
  sim.hardware().disks.pop();
  assert.match(await run(`POST ${path}/status/start`), /QEMU exited/);
});

test("a mapped PCI device serves one running VM at a time", async (t) => {
  const { sim, run, get } = await givenProxmox(t, { nodes: [equipped, "pve2"] });
  sim.addMapping("pci", "gpu", { pve1: "01:00" });
  const checksOn = async (node: string) => (await get("/cluster/mapping/pci", { "check-node": node }))[0].checks;
  assert.deepEqual(await checksOn("pve1"), []);
  assert.deepEqual(await checksOn("pve2"), [{ severity: "warning", message: "No mapping for node pve2." }]);

  const config = { hostpci0: "mapping=gpu" };
  const first = sim.addVm({ name: "first", config, running: true });
  const start = `POST /nodes/pve1/qemu/${sim.addVm({ name: "second", config }).vmid}/status/start`;
  assert.equal(await run(start), `PCI device '0000:01:00.0' already in use by VMID '${first.vmid}'`);
  first.stop();
  assert.equal(await run(start), "OK");
});

test("USB is plugged in live only for a guest that is known to take it", async (t) => {
  const { sim, run } = await givenProxmox(t, { nodes: [equipped] });
  sim.addMapping("usb", "stick", { pve1: "1-2.3" });
  const vms = ["l26", "other"].map((ostype) => sim.addVm({ name: ostype, running: true, config: { ostype } }));
  for (const { vmid } of vms) await run(`PUT /nodes/pve1/qemu/${vmid}/config`, { usb0: "mapping=stick" });
  assert.deepEqual(
    vms.map((vm) => vm.running?.usb0),
    ["mapping=stick", undefined],
  );
});

test("an auditor can list a node's disks, PCI devices and ISOs, but not its USB devices", async (t) => {
  const { sim, send, get } = await givenProxmox(t, { nodes: [equipped] });
  sim.addUser("reader@pve");
  sim.grant("reader@pve", "/", "PVEAuditor");
  const headers = { authorization: `PVEAPIToken=${sim.addToken("reader@pve!tk")}` };
  const read = (path: string) => send(`GET /nodes/pve1/${path}`, {}, { headers });
  const volid = sim.addIso("tools.iso");

  const [disk] = (await read("disks/list")).body.data;
  assert.deepEqual([disk.by_id_link, disk.size, disk.serial], [DISK, 4000 * 2 ** 30, "S1"]);
  assert.deepEqual((await read("hardware/pci")).body.data, [
    { id: "0000:01:00.0", class: "0x030000", vendor: "0x10de", device: "0x2204", iommugroup: 7 },
  ]);
  const [iso] = (await read("storage/local/content")).body.data;
  assert.deepEqual([iso.volid, iso.size], [volid, 65536]);
  assert.equal((await read("hardware/usb")).status, 403);
  const [usb] = await get("/nodes/pve1/hardware/usb");
  assert.deepEqual([usb.vendid, usb.prodid, usb.busnum, usb.usbpath], ["10c4", "ea60", 1, "2.3"]);
});

test("a bridge that is not VLAN aware takes no trunks", async (t) => {
  const { sim, run } = await givenProxmox(t, { nodes: [{ name: "pve1", vlanAware: false }] });
  const { vmid } = sim.addVm({ name: "router", config: { net0: "virtio,bridge=vmbr0,trunks=10" } });
  assert.match(await run(`POST /nodes/pve1/qemu/${vmid}/status/start`), /QEMU exited/);
  assert.match(sim.tasks().at(-1)!.log[0], /vlan aware/);
});

test("8.4 has HA groups and no rules", async (t) => {
  const { sim, run, get } = await givenProxmox(t, { ...three, version: "8.4" });
  const vm = sim.addVm({ name: "db", running: true });
  const sid = `vm:${vm.vmid}`;
  assert.match(await run("GET /cluster/ha/rules"), /not implemented/);
  assert.equal(await run("POST /cluster/ha/resources", { sid, group: "pair" }), "OK");
  assert.deepEqual((await get("/cluster/ha/resources"))[0].errors, { group: "group 'pair' does not exist" });
  assert.equal(await run(`PUT /cluster/ha/resources/${sid}`, { group: "pair" }), "HA group 'pair' does not exist");

  assert.equal(await run("POST /cluster/ha/groups", { group: "pair", nodes: "pve1:2,pve2", restricted: 1 }), "OK");
  assert.deepEqual(vm.haEntry, { group: "pair" });
  assert.deepEqual(vm.haNodes, { name: "pair", nodes: { pve1: 2, pve2: 0 }, strict: true });
  assert.match(await run("DELETE /cluster/ha/groups/pair"), /used by service 'vm:100'/);
  await run(`DELETE /cluster/ha/resources/${sid}`);
  assert.deepEqual(Object.keys(sim.haRules()), ["pair"]);
  await run("DELETE /cluster/ha/groups/pair");
  assert.deepEqual(sim.haRules(), {});
});

for (const version of versions) {
  test(`HA on ${version} moves a started VM to the node that it prefers, and leaves a stopped one`, async (t) => {
    const { sim, clock } = await givenProxmox(t, { ...three, version });
    const [started, stopped] = [true, false].map((running) => sim.addVm({ name: `vm-${running}`, running }));
    for (const vm of [started, stopped]) vm.manageWithHa(undefined, { name: "ours", nodes: { pve2: 1, pve3: 2 } });
    await clock.pass(1000);
    assert.deepEqual([started.node, started.starts, stopped.node], ["pve3", 1, "pve1"]);
    assert.deepEqual(stopped.haNodes, { name: "ours", nodes: { pve2: 1, pve3: 2 }, strict: false });
  });
}

test("firewall rules that are added by hand and through the API read the same both ways", async (t) => {
  const { sim, run, get } = await givenProxmox(t);
  const vm = sim.addVm({ name: "web" });
  const path = `/nodes/pve1/qemu/${vm.vmid}/firewall`;
  vm.setFirewallOptions({ enable: 1 });
  vm.addFirewallRule({ type: "in", action: "ACCEPT", macro: "ssh" });
  await run(`POST ${path}/rules`, { type: "out", action: "DROP" });
  assert.deepEqual(vm.firewall.rules, [
    { type: "out", action: "DROP", enable: "0" },
    { type: "in", action: "ACCEPT", macro: "SSH", enable: "1" },
  ]);
  assert.deepEqual([(await get(`${path}/options`)).enable, (await get(`${path}/rules/1`)).macro], [1, "SSH"]);
});
