// The examples of real fleets, on the real engine.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import path from "node:path";
import { test, type TestContext } from "node:test";
import type { ProxmoxOptions } from "../../provider/testing";
import { digestOf, serveFiles, tempFile, tinyIso, tinyQcow2 } from "../images/fixtures";
import { needs } from "../support/needs";
import { createStack } from "../support/stack";
import { setUp, strays } from "./setup";

const engine = needs("pulumi");
const KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

async function example(t: TestContext, name: string, config: object, options: ProxmoxOptions = {}, asRoot = false) {
  const { sim, hypervisor } = await setUp(t, options);
  const login = asRoot
    ? { PROXMOX_VE_USERNAME: sim.username, PROXMOX_VE_PASSWORD: sim.password }
    : { PROXMOX_VE_API_TOKEN: hypervisor.token };
  const env = { PROXMOX_VE_ENDPOINT: sim.url, ...login };
  const stack = await createStack(t, {
    example: `examples/${name}`,
    config: { fingerprint: sim.fingerprint, memory: "1GiB", ...config },
    env,
  });
  return { sim, stack };
}

test("examples/proxmox-windows", engine, async (t) => {
  const files = { windows: tinyIso("windows"), drivers: tinyIso("drivers") };
  const server = await serveFiles(t, files);
  const sources = Object.entries(files).flatMap(([name, bytes]) => [
    [`${name}Url`, server.url(name)],
    [`${name}Sha256`, digestOf(bytes).hex],
  ]);
  const { sim, stack } = await example(t, "proxmox-windows", Object.fromEntries(sources));
  await stack.up({ preview: true });
  const vm = sim.vm("desktop");
  const { boot, efidisk0, tpmstate0, scsihw, ide2, ide0 } = vm.running!;
  assert.deepEqual([boot, scsihw], ["order=scsi0;ide0", "virtio-scsi-pci"]);
  assert.match(`${efidisk0} ${tpmstate0} ${ide0} ${ide2}`, /pre-enrolled-keys=1.*v2.0.*iso\/windows-.*iso\/drivers-/);

  await stack.config({ installed: true });
  await stack.up();
  assert.deepEqual([vm.cds, vm.stored.boot, vm.starts, strays(sim)], [{ ide0: null, ide2: null }, boot, 1, []]);
});

test("examples/proxmox-nas", engine, async (t) => {
  const server = await serveFiles(t, { "nas.iso": tinyIso() });
  const drives = { Z1: "/dev/disk/by-id/ata-EXAMPLE_Z1", Z2: "/dev/disk/by-id/ata-EXAMPLE_Z2" };
  const config = { drives, controller: "03:00.0", installerUrl: server.url("nas.iso") };
  const { sim, stack } = await example(t, "proxmox-nas", config, {}, true);
  sim.addVm({ name: "donor", config: { scsi1: drives.Z1, scsi2: drives.Z2, hostpci0: "0000:03:00.0" } }).delete();
  await stack.up();
  const { scsi1, scsi2, hostpci0, balloon, startup, boot } = sim.vm("nas").running!;
  assert.match(
    `${scsi1} ${scsi2} ${hostpci0}`,
    /EXAMPLE_Z1,backup=0,serial=Z1.*EXAMPLE_Z2,backup=0,serial=Z2.*0000:03:00.0/,
  );
  assert.deepEqual([balloon, startup, boot], ["0", "order=1,up=60", "order=scsi0;ide2"]);
});

test("examples/proxmox-home-automation", engine, async (t) => {
  const disk = tinyQcow2("appliance");
  const ova = execFileSync("tar", ["-cf", "-", "home.qcow2"], { cwd: path.dirname(tempFile(t, disk, "home.qcow2")) });
  const server = await serveFiles(t, { "home.ova": ova });
  const { sim, stack } = await example(t, "proxmox-home-automation", { imageUrl: server.url("home.ova") });
  sim.hardware("pve1").usb.push({ id: "10c4:ea60", port: "1-2" });
  sim.addMapping("usb", "zigbee", { pve1: "10c4:ea60" });
  await stack.up();
  const { running, volumes } = sim.vm("home");
  assert.deepEqual(
    [running?.usb0, running?.protection, volumes.scsi0?.content],
    ["mapping=zigbee", "1", digestOf(disk).hex],
  );
  assert.match(running!.net0!, /trunks=20;30/);
});

test("examples/proxmox-ha", engine, async (t) => {
  const config = { template: "template", publicKey: KEY, healthCheck: "true" };
  const { sim, stack } = await example(t, "proxmox-ha", config, { nodes: ["pve1", "pve2", "pve3"], storage: "shared" });
  await stack.config({ template: sim.template });
  await stack.up({ preview: true });
  const members = [1, 2, 3].map((number) => sim.vm(`etcd${number}`));
  assert.deepEqual(members.map(({ node }) => node).sort(), ["pve1", "pve2", "pve3"]);
  for (const [index, { power, ha, config: own, firewall, starts }] of members.entries()) {
    assert.deepEqual([power, ha?.state, starts, firewall.rules.length], ["running", "started", 1, 2]);
    assert.equal(own.ipconfig0, `ip=192.0.2.${11 + index}/24,gw=192.0.2.1`);
  }
  await stack.run(["preview", "--expect-no-changes"]);
});
