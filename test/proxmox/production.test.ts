// HA, the firewall, Proxmox's own cloud-init drive, and the choice of a node.
import assert from "node:assert/strict";
import { test } from "node:test";
import { CLUSTER, onBothVersions, setUp, strays, watchWrites } from "./setup";

const KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
const THREE = { nodes: ["pve1", "pve2", "pve3"], storage: "shared", virtual: true };

onBothVersions(
  "a VM joins HA with no start or stop, keeps to its nodes, and leaves nothing behind",
  async (t, version) => {
    const { sim, program, deploy } = await setUp(t, { ...THREE, version });
    const vm = await deploy();
    const spare = await deploy({ power: "stopped", proxmox: { ha: {} } }, "spare");
    const { messages } = await program
      .edit("web", { proxmox: { ha: { nodes: ["pve2", "pve1:2"], maxRestart: 3 } } })
      .up();
    assert.match(messages, /will change live: proxmox.ha/);
    await sim.idle();
    assert.deepEqual([vm.haEntry?.max_restart, vm.starts, spare.power, spare.starts], ["3", 1, "stopped", 0]);
    assert.match(JSON.stringify(vm.haNodes), /pve1.*pve2/);
    await program.assertSettled();

    await program.edit("web", { cores: 2 }).up();
    assert.deepEqual([vm.running?.cores, vm.starts], ["2", 2]);
    await program.edit("web", { proxmox: { ha: { enabled: false } } }).up();
    assert.deepEqual([vm.haEntry, vm.power], [undefined, "running"]);
    await program.edit("web", { proxmox: { ha: { nodes: ["pve1"] } } }).up();
    await program.destroy();
    assert.deepEqual(await sim.api("GET", `/cluster/ha/${version === "8.4" ? "groups" : "rules"}`), []);
  },
);

onBothVersions("nodes that someone else's rule gives are not changed", async (t, version) => {
  const { program, deploy } = await setUp(t, { ...THREE, version });
  (await deploy()).manageWithHa("started", { nodes: ["pve1", "pve2"], name: "racks" });
  await program.edit("web", { proxmox: { ha: { nodes: ["pve2", "pve1"] } } }).up();
  assert.match(
    await program.edit("web", { proxmox: { ha: { nodes: ["pve1"] } } }).refusal(),
    /proxmox.ha.nodes: come from "racks"/,
  );
  assert.match(await program.edit("web", { proxmox: { ha: { nodes: ["pve9"] } } }).refusal(), /no node "pve9"/);
});

test("firewall rules are enabled and in order, after those that others added, which stay", async (t) => {
  const { program, deploy } = await setUp(t, { virtual: true });
  const vm = await deploy();
  vm.addFirewallRule({ type: "in", action: "DROP", source: "198.51.100.7", enable: 1 });
  const port = (number: number) => ({ action: "ACCEPT", protocol: "tcp", port: number });
  const rules = () =>
    vm.firewall.rules.map(({ action, dport, macro, enable }) => `${Number(enable)} ${action} ${dport ?? macro ?? ""}`);
  const declare = (firewall: object, more = {}) => program.edit("web", { proxmox: { firewall }, ...more });

  await declare({
    policyOut: "drop",
    rules: [port(80), { action: "accept", macro: "ssh", comment: "a # b -c d" }, port(443)],
  }).up();
  assert.deepEqual(rules(), ["1 DROP ", "1 ACCEPT 80", "1 ACCEPT SSH", "1 ACCEPT 443"]);
  assert.deepEqual([Number(vm.firewall.options.enable), vm.firewall.options.policy_out, vm.starts], [1, "DROP", 1]);
  await program.assertSettled();

  await declare({ rules: [port(8080), port(443)] }).up();
  assert.deepEqual(rules(), ["1 DROP ", "1 ACCEPT 8080", "1 ACCEPT 443"]);
  await declare({ rules: [], policyIn: "REJECT" }, { memory: "9000GiB" }).up({ expectFailure: true });
  assert.deepEqual([rules().length, vm.firewall.options.policy_in, vm.power], [3, "DROP", "running"]);
  assert.match(await declare({ rules: [{ action: "DROP", port: 22 }] }).refusal(), /rules\[0\]: needs a protocol/);
});

test("a VM that declares no firewall and no HA costs no request for them", async (t) => {
  const { sim, program, deploy } = await setUp(t, { virtual: true });
  await deploy();
  await program.edit("web", { cores: 2 }).up();
  assert.deepEqual(
    sim.requests.filter(({ path }) => /firewall|\/ha\//.test(path)),
    [],
  );
});

test('via: "platform" fills Proxmox\'s own drive, uploads nothing, and is rolled back', async (t) => {
  const { sim, program, deploy } = await setUp(t, { virtual: true });
  const cloudInit = {
    via: "platform",
    user: "ops",
    password: "open sesame",
    sshKeys: `${KEY} it's (mine)`,
    dns: "192.0.2.53",
  };
  const vm = await deploy({ cloudInit, nics: [{ ipv4: { address: "192.0.2.9/24", gateway: "192.0.2.1" } }] });
  assert.deepEqual(
    [vm.config.ipconfig0, vm.config.ciuser, vm.config.nameserver],
    ["ip=192.0.2.9/24,gw=192.0.2.1", "ops", "192.0.2.53"],
  );
  assert.ok(JSON.stringify(vm.cloudInitFiles).includes("it's (mine)"));
  assert.ok(!sim.requests.some(({ path }) => path.endsWith("/upload")));

  const next = { ...cloudInit, user: "dev", onChange: "rerun" };
  await program.edit("web", { cloudInit: next, memory: "9000GiB" }).up({ expectFailure: true });
  assert.deepEqual([vm.power, vm.config.ciuser], ["running", "ops"]);
  assert.match(
    await program.edit("web", { cloudInit: { ...next, packages: "vim" } }).refusal(),
    /cloudInit.packages: can't reach/,
  );

  await program.edit("web", { cloudInit: { ...next, via: "iso" }, memory: "256MiB" }).up();
  await program.edit("web", { cloudInit: next }).up();
  assert.deepEqual([vm.config.ciuser, vm.cds, strays(sim)], ["dev", {}, []]);
});

test("an Ignition config is the user-data of a CD that has all the files Afterburn reads", async (t) => {
  const { sim, program, deploy } = await setUp(t, { virtual: true });
  const config = (user: string) =>
    JSON.stringify({ ignition: { version: "3.4.0" }, passwd: { users: [{ name: user }] } });
  const vm = await deploy({ ignition: config("core") });
  const seed = () =>
    Buffer.from(sim.volumes().find(({ volid }) => volid === Object.values(vm.cds)[0])!.file!.bytes!).toString("latin1");
  for (const text of [config("core"), "config: []", "instance-id"]) assert.ok(seed().includes(text), text);

  await program.edit("web", { ignition: JSON.stringify(JSON.parse(config("core")), null, 2) }).assertSettled();
  assert.match(await program.edit("web", { ignition: config("ops") }).refusal(), /ignition: runs only on a fresh disk/);
  assert.match(
    await program.edit("web", { ignition: "variant: fcos\nversion: 1.5.0\n" }).refusal(),
    /is a Butane config/,
  );
  const { messages } = await program.edit("web", { ignition: { json: config("ops"), onChange: "reimage" } }).up();
  assert.match(messages, /will reimage: ignition changed/);
  assert.ok(seed().includes(config("ops")));
});

test("a list of nodes spreads a restart group, passes over a full node, and moves nobody who is on it", async (t) => {
  const { sim, program, declare } = await setUp(t, {
    ...THREE,
    nodes: ["pve1", "pve2", "pve3", { name: "small", memory: 2 ** 28 }],
  });
  const node = ["pve1", "pve2", "pve3", "small"];
  const members = ["a", "b", "c"];
  const member = (name: string, more = {}) =>
    declare({ node, memory: "1GiB", restartGroup: { name: "all", healthy: "true" }, ...more }, name);
  const places = () => members.map((name) => sim.vm(name).node);
  for (const name of members.slice(0, 2)) member(name);
  await program.up();
  member("c");
  await program.up();
  assert.deepEqual(places().sort(), ["pve1", "pve2", "pve3"]);

  const before = places();
  for (const name of members) member(name, { node: ["pve1", "pve2"] });
  await program.up();
  assert.deepEqual(
    places().map((now, index) => now === before[index]),
    before.map((each) => each !== "pve3"),
  );
  assert.match(await program.edit("a", { node: ["pve8", "pve9"] }).refusal(), /no node "pve8"/);
});

test("raw keys are checked in preview, and moving to the arguments changes nothing", async (t) => {
  const { sim, program, deploy, root } = await setUp(t, { ...CLUSTER, virtual: true });
  const iso = sim.addIso("tools.iso");
  const config = { scsihw: "lsi", balloon: 0, protection: 1, usb1: "host=10c4:ea60", sata2: `${iso},media=cdrom` };
  const vm = await deploy({ hypervisor: root, proxmox: { config } });
  const refusal = (more: object) => program.edit("web", { proxmox: { config: { ...config, ...more } } }).refusal();
  assert.match(await refusal({ onbot: 1 }), /onbot: is no key .* the nearest is "onboot"/);
  assert.match(await refusal({ startup: "banana" }), /startup: must be like/);
  assert.match(
    await refusal({ ide0: "local:iso/tool.iso,media=cdrom" }),
    /has no ISO .* the nearest is local:iso\/tools.iso/,
  );
  assert.match(
    await program.edit("web", { proxmox: { config, protection: true } }).refusal(),
    /can't be combined with proxmox.protection/,
  );

  const writes = watchWrites(sim);
  const typed = {
    proxmox: { scsiController: "lsi", balloon: false, protection: true },
    usb: { radio: { id: "10C4:EA60" } },
    cdroms: { tools: { source: iso } },
  };
  assert.equal((await program.edit("web", typed).up()).messages, "");
  assert.deepEqual(
    writes()
      .flatMap(({ params }) => Object.keys(params))
      .filter((key) => !["description", "digest"].includes(key)),
    [],
  );
  assert.equal(vm.starts, 1);
});

onBothVersions("a move that HA would never make, or would take back, is refused", async (t, version) => {
  const { sim, program, deploy, declare } = await setUp(t, { ...THREE, version });
  const vm = await deploy({ node: "pve1", proxmox: { ha: { nodes: ["pve1:0", "pve2"] } } });
  await program.assertSettled();
  const refusal = (node: string | undefined, nodes?: string[]) =>
    program.edit("web", { node, proxmox: { ha: { nodes } } }).refusal();
  assert.match(await refusal("pve3"), /node: HA keeps the VM on pve1, pve2. Add pve3 to proxmox.ha.nodes/);
  assert.match(await refusal("pve1", ["pve1", "pve2:5"]), /node: is one that HA would leave for pve2/);
  assert.match(await refusal("pve1", ["pve1", "pve1:2"]), /gives a node two priorities/);
  vm.edit({ ide0: `${sim.addIso("tools.iso")},media=cdrom` });
  vm.stop();
  vm.start();
  assert.match(await refusal(undefined, ["pve3"]), /leaves out pve1, so HA would move the VM.* Eject it first/);

  program.remove("web");
  declare({ proxmox: { ha: { nodes: ["pve3"] } } }, "new");
  await program.up();
  await sim.idle();
  assert.deepEqual([sim.vm("new").node, sim.tasks().filter(({ type }) => type === "qmigrate")], ["pve3", []]);
});

test("protection is not turned on ahead of a change that it would block", async (t) => {
  const { sim, program, deploy } = await setUp(t, { virtual: true });
  const vm = await deploy({ disks: { data: { size: "1GiB" } }, cloudInit: { user: "ops" } });
  const proxmox = { protection: true };
  const erasing = { disks: {}, deleteDisks: ["data"] };
  assert.match(await program.edit("web", { ...erasing, proxmox }).refusal(), /from changing disks.data/);
  await program.edit("web", { proxmox: {} }).up();
  const cloudInit = { user: "dev", onChange: "reimage" };
  assert.match(await program.edit("web", { cloudInit, proxmox }).refusal(), /protection: would keep Proxmox/);
  await program.edit("web", { proxmox: {} }).up();
  await program.edit("web", { proxmox }).up();
  assert.deepEqual([vm.config.protection, strays(sim)], ["1", []]);
});

test("memory and balloon change together, and a balloon that needs more memory waits with it", async (t) => {
  const { program, deploy } = await setUp(t, { virtual: true });
  const vm = await deploy({ memory: "1GiB", proxmox: { balloon: "800MiB" } });
  const { messages } = await program.edit("web", { memory: "512MiB", proxmox: { balloon: "256MiB" } }).up();
  assert.match(messages, /proxmox.balloon 800MiB -> 256MiB/);
  await program.edit("web", { restart: "defer", memory: "2GiB", proxmox: { balloon: "1GiB" } }).up();
  assert.deepEqual([vm.running?.memory, vm.running?.balloon, vm.starts], ["512", "256", 2]);
  await program.edit("web", { restart: "allow" }).up();
  assert.deepEqual([vm.running?.memory, vm.running?.balloon, vm.starts], ["2048", "1024", 3]);
});
