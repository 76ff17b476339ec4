import assert from "node:assert/strict";
import { test } from "node:test";
import { runInThisContext } from "node:vm";
import { hypercore, libvirt, proxmox } from "../../provider";
import { startHypercore, startProxmox } from "../../provider/testing";
import { writesOn } from "../contract/forecast-trial";
import { lab, virsh } from "../lab/libvirt";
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

  const program = new Program({ clock: site.clock, env });
  const ClonedVm = function (name: string, declared: object) {
    program.vm(name, declared);
  };
  runInThisContext(`({ ClonedVm, ${platform} }) => {${code.replace(/^import .*/, "")}}`)({
    ClonedVm,
    proxmox,
    libvirt,
    hypercore,
  });
  assert.doesNotMatch((await program.preview()).messages, /will /);
  await program.up();
  await program.assertSettled();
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

test("--adopt on HyperCore", async (t) => {
  const site = await hypercoreSite("strict");
  t.after(() => site.close());
  await site.byHand.make("old");
  const vm = site.sim.vm("old");
  vm.edit({ description: NOTES, tags: "b,a" });
  await assertAdopts(site, () => ({ ...vm.stored, description: "" }), /cores: \d/);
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
