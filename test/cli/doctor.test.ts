import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { runInThisContext } from "node:vm";
import { hypercore, libvirt, proxmox } from "../../provider";
import { startHypercore, startProxmox } from "../../provider/testing";
import { writesOn } from "../contract/forecast-trial";
import { lab, virsh } from "../lab/libvirt";
import { CLUSTER, onBothVersions, setUp, watchWrites } from "../proxmox/setup";
import { hypercoreSite } from "../sites/hypercore";
import { libvirtSite } from "../sites/libvirt";
import { proxmoxSite } from "../sites/proxmox";
import type { Site } from "../sites/site";
import { needs } from "../support/needs";
import { Program } from "../support/program";
import { steadyvm } from "./command";

async function doctor(args: string[], env: object, code: number, ...lines: RegExp[]) {
  const result = await steadyvm(["doctor", ...args], { env });
  const text = result.stdout + result.stderr;
  for (const line of lines) assert.match(text, line);
  assert.equal(result.code, code, text);
  return text;
}

test("doctor on Proxmox", async (t) => {
  const sim = await startProxmox();
  t.after(() => sim.close());
  const pinned = [sim.url, "--fingerprint", sim.fingerprint];
  const root = { PROXMOX_VE_API_TOKEN: sim.addToken() };
  await doctor([sim.url], root, 1, new RegExp(`^FAIL +trust .*${sim.fingerprint}`, "m"));
  assert.equal(sim.requests.length, 0);

  const offers = [/storages +local-lvm$/m, /networks +vmbr0$/m, /templates +template$/m, /version +Proxmox VE 9\.2/];
  assert.doesNotMatch(await doctor(pinned, root, 0, ...offers), /^(FAIL|note)/m);

  sim.addUser("operator@pve");
  sim.grant("operator@pve", "/", "PVEAuditor");
  sim.grant("operator@pve", "/vms", "PVEVMUser");
  const operator = { PROXMOX_VE_API_TOKEN: sim.addToken("operator@pve!test") };
  const lacks = [/^FAIL +ClonedVm +lacks VM.Allocate, .* under \/vms.*pveum/m, /^ok +PowerState/m, /^note +ApiToken/m];
  await doctor(pinned, operator, 1, ...lacks);
  const wrong = await doctor(
    pinned,
    { PROXMOX_VE_API_TOKEN: "root@pam!test=marker-5ecret" },
    1,
    /^FAIL +login .*secret/m,
  );
  assert.doesNotMatch(wrong, /marker-5ecret/);
  assert.deepEqual(
    sim.requests.filter(({ method }) => method !== "GET"),
    [],
  );

  await sim.down();
  await doctor(pinned, root, 1, /^FAIL +reach/);
});

test("--json gives the findings as data, with the same exit status", async (t) => {
  const { sim, hypervisor } = await setUp(t);
  const args = [sim.url, "--fingerprint", sim.fingerprint, "--json"];
  const healthy = JSON.parse(await doctor(args, { PROXMOX_VE_API_TOKEN: hypervisor.token }, 0));
  assert.equal(healthy.ok, true);
  assert.deepEqual(
    healthy.findings.find(({ subject }: any) => subject === "networks"),
    { status: "ok", subject: "networks", text: "vmbr0", names: ["vmbr0"] },
  );

  const text = await doctor(args, { PROXMOX_VE_API_TOKEN: "root@pam!test=marker-5ecret" }, 1);
  const { ok, findings } = JSON.parse(text);
  assert.deepEqual(
    [ok, findings.map(({ status, subject }: any) => `${status} ${subject}`)],
    [false, ["ok reach", "ok trust", "FAIL login"]],
  );
  assert.doesNotMatch(text, /marker-5ecret/);
});

test("doctor on HyperCore", async (t) => {
  const sim = await startHypercore();
  t.after(() => sim.close());
  const pinned = ["--fingerprint", sim.fingerprint];
  const admin = { SC_HOST: sim.url, SC_USERNAME: sim.username, SC_PASSWORD: sim.password };
  await doctor(pinned, admin, 0, /^ok +ApiToken/m, /templates +template$/m);

  sim.addUser({ username: "operator", password: "password", roles: ["Read", "VM Power Controls"] });
  const operator = { ...admin, SC_USERNAME: "operator", SC_PASSWORD: "password" };
  await doctor(
    pinned,
    operator,
    1,
    /^FAIL +DiskImport +lacks the roles "VM Create\/Edit", "VM Delete"/m,
    /^ok +PowerState/m,
  );
  sim.addUser({ username: "outsider", password: "password", roles: ["Read"], oidc: true });
  await doctor([...pinned, "--oidc"], { ...operator, SC_USERNAME: "outsider" }, 0, /^note +ClonedVm +not checked/m);
  sim.behaviour.version = "9.1.14";
  await doctor(pinned, admin, 1, /^FAIL +version .*Update the cluster/m);
  assert.deepEqual(
    sim.requests.filter(({ method, path }) => method !== "GET" && !/log(in|out)$/.test(path)),
    [],
  );
  assert.deepEqual(sim.sessions(), []);
});

test("doctor on libvirt", needs("libvirt"), async () => {
  await doctor([lab.uri], {}, 0, /version +libvirt \d+\.\d+/, /storages .*lab/, /networks .*lab2/, /^ok +ClonedVm/m);
  await doctor([`${lab.uri}-ro`], {}, 1, /^FAIL +ClonedVm .*read-only/m);
  const overSsh = `${lab.ssh.uri}&keyfile=${lab.ssh.keyFile}&known_hosts=/dev/null`;
  assert.ok((await doctor([overSsh], {}, 1, /^FAIL +trust/m)).includes(lab.ssh.hostKeyFingerprint));
  await doctor([overSsh, "--fingerprint", lab.ssh.hostKeyFingerprint], {}, 0, /^ok +login/m);
});

/** Runs a printed program, which must forecast nothing. */
async function adoptWith(code: string, options: ConstructorParameters<typeof Program>[0]) {
  const program = new Program(options);
  const ClonedVm = function (name: string, declared: object) {
    program.vm(name, declared);
  };
  const imports = { ClonedVm, proxmox, libvirt, hypercore };
  runInThisContext(code.replace(/^import (\{.*\}).*/, "($1) => {") + "}")(imports);
  assert.doesNotMatch((await program.preview()).messages, /will /);
  await program.up();
  await program.assertSettled();
  return program;
}

/** Runs the printed code against the host, and checks that the VM's settings and power came through untouched. */
async function assertAdopts(site: Site, settings: () => unknown, ...expected: RegExp[]) {
  const { platform, url, uri, tls, username, password } = site.hypervisor as any;
  const prefix = platform === "proxmox" ? "PROXMOX_VE" : "SC";
  const env = uri ? {} : { [`${prefix}_USERNAME`]: username, [`${prefix}_PASSWORD`]: password };
  const args = [platform, ...(uri ? [uri] : [url, "--fingerprint", tls.fingerprint]), "--adopt"];
  const before = [await site.facts("old"), await settings()];
  await doctor([...args, "missing"], env, 1, /"missing" is no VM's name/);
  const code = await doctor(
    [...args, "old"],
    env,
    0,
    /^import .* from "pulumi-steadyvm";/,
    /boot: \{ size/,
    ...expected,
  );
  assert.deepEqual(writesOn(site), []);

  const program = await adoptWith(code, { clock: site.clock, env });
  assert.equal(program.outputs("old").adopted, true);
  assert.deepEqual([await site.facts("old"), await settings()], before);
}

const NOTES = 'It\'s "ours" `${process.exit(1)}`\n</script>';

test("--adopt on Proxmox, where a change is staged", async (t) => {
  const site = await proxmoxSite("9.2");
  t.after(() => site.close());
  const config = {
    description: NOTES,
    tags: "b;a",
    net3: "e1000,bridge=vmbr0,tag=5",
    virtio2: "local-lvm:2",
    onboot: 1,
  };
  const vm = site.sim.addVm({ name: "old", running: true, config });
  await site.byHand.edit("old");
  const settings = () => [{ ...vm.config, description: "", digest: "" }, vm.pending];
  await assertAdopts(site, settings, /slot: 3, network: "vmbr0", vlan: 5/, /virtio2: \{ size: "2GiB"/);
});

const BAY = "/dev/disk/by-id/ata-EXAMPLE_Z1";

/** Two VMs that were made by hand, with one of each thing that has an argument. */
async function fleet(t: TestContext, version: "8.4" | "9.2") {
  const { sim, hypervisor } = await setUp(t, { ...CLUSTER, version });
  const cd = `${sim.addIso("tools.iso")},media=cdrom`;
  sim.hardware("pve1").usb.push({ id: "10c4:ea60", port: "1-2" });
  sim.addMapping("usb", "zigbee", { pve1: "10c4:ea60" });
  const disks = { scsi1: `${BAY},serial=Z1,backup=0`, scsi2: "local-lvm:2,serial=DATA-1" };
  const devices = { hostpci0: "0000:01:00.0,rombar=0", usb0: "mapping=zigbee", usb3: "host=1-4,usb3=1" };
  const drives = { ide0: cd, sata1: "none,media=cdrom" };
  const options = { scsihw: "pvscsi", balloon: 0, protection: 1, startup: "order=1,up=60" };
  const nas = sim.addVm({ name: "nas", running: true, config: { ...disks, ...devices, ...drives, ...options } });

  const config = { memory: 1024, balloon: 512, net0: "virtio,bridge=vmbr0,firewall=1,trunks=20;30" };
  const db = sim.addVm({ name: "db", running: true, config });
  db.manageWithHa("started", { nodes: { pve1: 2, pve2: 1 }, name: "racks", settings: { max_restart: 3 } });
  db.addFirewallRule({ type: "in", action: "ACCEPT", macro: "SSH" });
  await sim.api("PUT", `/nodes/pve1/qemu/${db.vmid}/firewall/options`, { enable: 1, policy_out: "DROP" });
  await sim.idle();
  const args = ["proxmox", sim.url, "--fingerprint", sim.fingerprint];
  return { sim, vms: [nas, db], args, env: { PROXMOX_VE_API_TOKEN: hypervisor.token } };
}

onBothVersions(
  "--adopt prints several VMs with their devices, HA and firewall, and changes none",
  async (t, version) => {
    const { sim, vms, args, env } = await fleet(t, version);
    const state = () =>
      vms.map((vm) => [{ ...vm.config, description: "", digest: "" }, vm.pending, vm.starts, vm.haEntry, vm.firewall]);
    const [before, writes] = [structuredClone([state(), sim.haRules()]), watchWrites(sim)];
    const code = await doctor([...args, "--adopt", "nas,db"], env, 0);
    for (const part of [
      'cdroms: { cdrom0: { source: "local:iso/tools.iso" }, cdrom1: {} }',
      'pci: { pci0: { address: "0000:01:00.0", romBar: false } }',
      'usb: { usb0: { mapping: "zigbee" }, usb1: { port: "1-4", usb3: true } }',
      `device: "${BAY}"`,
      'serial: "Z1"',
      'serial: "DATA-1"',
      'scsiController: "pvscsi"',
      "balloon: false",
      'balloon: "512MiB"',
      "protection: true",
      "startup: { order: 1, upDelay: 60 }",
      'trunks: ["20", "30"]',
      'ha: { enabled: true, nodes: ["pve1:2", "pve2:1"], maxRestart: 3 }',
      'firewall: { enabled: true, policyOut: "DROP" }',
      "// Its firewall has 1 rule that we didn't make.",
    ])
      assert.ok(code.includes(part), `${part} is not in:\n${code}`);
    assert.deepEqual(writes(), []);

    const program = await adoptWith(code, { env });
    assert.deepEqual([program.outputs("nas").adopted, program.outputs("db").adopted], [true, true]);
    assert.deepEqual([state(), sim.haRules()], before);
    const written = writes().flatMap(({ params }) => Object.keys(params));
    assert.deepEqual([...new Set(written)].sort(), ["description", "digest"]);
  },
);

test("--adopt takes its names in any form, and gives data with --json", async (t) => {
  const { vms, args, env } = await fleet(t, "9.2");
  for (const names of [["nas", "db"], ["nas", "--adopt", "db"], [`nas, db,${vms[0].vmid}`]]) {
    const printed = JSON.parse(await doctor([...args, "--json", "--adopt", ...names], env, 0)).vms;
    assert.deepEqual(
      printed.map(({ name, args: { adopt }, remarks }: any) => [name, adopt, remarks.length]),
      vms.map(({ name, vmid }) => [name, String(vmid), Number(name === "db")]),
    );
  }
  assert.doesNotMatch(await doctor([...args, "--adopt", "nas,gone"], env, 1, /"gone" is no VM's name/), /ClonedVm/);
});

test("--adopt on HyperCore", async (t) => {
  const site = await hypercoreSite("strict");
  t.after(() => site.close());
  await site.byHand.make("old");
  const vm = site.sim.vm("old");
  vm.edit({ description: NOTES, tags: "b,a" });
  vm.attachDisk({ type: "IDE_CDROM", name: "tools.iso", path: `scribe/${site.sim.addIso("tools.iso")}` });
  await assertAdopts(site, () => ({ ...vm.stored, description: "" }), /cores: \d/, /cdrom0: \{ source: "tools.iso" \}/);
});

test("--adopt on libvirt", needs("libvirt"), async (t) => {
  const site = await libvirtSite();
  t.after(() => site.close());
  await site.byHand.make("old");
  for (const step of ["stop", "attachDisk", "start"] as const) await site.byHand[step]("old");
  const settings = async () => [
    (await virsh("dumpxml", "old", "--inactive")).replace(/\s*<metadata>[^]*<\/metadata>/, ""),
    await virsh("list", "--name", "--autostart"),
  ];
  await assertAdopts(site, settings, /cores: 1/, /virtio9/);
});
