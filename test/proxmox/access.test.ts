import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { getNetworks, getNodes, getStorages, getVms, proxmox } from "../../provider";
import { openProxmox } from "../../provider/drivers/proxmox";
import type { ProxmoxSimulator } from "../../provider/testing";
import { HOUR } from "../../provider/time";
import { repoDir } from "../../tools/paths";
import { digestOf, tempFile, tinyIso, tinyRaw } from "../images/fixtures";
import { CLUSTER, followAdvice, names, onBothVersions, setUp, strays, watchWrites } from "./setup";

/** Carries out the commands in the docs, and gives the token that they make. The second block is for HA and mappings. */
async function pasteRoles(sim: ProxmoxSimulator, blocks = 1) {
  const docs = readFileSync(path.join(repoDir, "docs/proxmox.md"), "utf8");
  const commands = docs
    .match(/^```sh\npveum [^`]+/gm)!
    .slice(0, blocks)
    .join("");
  const script = sim.version === "8.4" ? commands.replace("VM.GuestAgent.Audit \\", "VM.Monitor") : commands;
  const each = (pattern: RegExp) =>
    [...script.matchAll(pattern)].map((match) => match.slice(1) as [string, string, string, string?]);
  for (const [role, privileges] of each(/^pveum role add (\w+) --privs "([^"]+)"/gm))
    sim.addRole(role, privileges.split(/[\s\\]+/));
  for (const [user] of each(/^pveum user add (\S+)/gm)) sim.addUser(user);
  const grants = each(/^pveum acl modify (\S+) --users (\S+) --roles (\w+)(?: --propagate (\d))?$/gm);
  for (const [at, users, roles, propagate = "1"] of grants)
    await sim.api("PUT", "/access/acl", { path: at, users, roles, propagate });
  const [user, name] = each(/^pveum user token add (\S+) (\S+) --privsep 0/gm)[0]!;
  return sim.addToken(`${user}!${name}`);
}

function tokenWith(sim: ProxmoxSimulator, at: string, role: string) {
  sim.addUser("narrow@pve");
  sim.grant("narrow@pve", at, role);
  return sim.addToken("narrow@pve!test");
}

onBothVersions("the roles in the docs are enough for a whole life", async (t, version) => {
  const { sim, program, endpoint } = await setUp(t, { ...CLUSTER, version });
  const hypervisor = { ...endpoint, token: await pasteRoles(sim) };
  const source = program.image("base", { hypervisor, path: tempFile(t, tinyRaw()) });
  const disks = { boot: { size: "9GiB" }, data: { size: "1GiB" } };
  const hardware = { cores: 1, memory: "1GiB", disks, nics: [{ vlan: 5 }], firmware: "uefi", tags: ["a"] };
  program.vm("web", { hypervisor, source: "template", ...hardware, cloudInit: { user: "ops" }, waitFor: { ip: true } });
  await program.up();
  const cloudInit = { user: "dev", onChange: "rerun" };
  await program.edit("web", { source, cores: 2, cloudInit, disks: { boot: disks.boot }, deleteDisks: ["data"] }).up();
  await program.edit("web", { node: "pve2" }).up();
  assert.deepEqual([sim.vm("web").running?.cores, sim.vm("web").node], ["2", "pve2"]);
  await program.refresh();
  await program.destroy();
  assert.deepEqual([names(sim), strays(sim)], [["template"], []]);
});

test("the roles in the docs are enough to take, prune and restore snapshots", async (t) => {
  const { sim, program, endpoint } = await setUp(t, { virtual: true });
  const hypervisor = { ...endpoint, token: await pasteRoles(sim) };
  program.vm("web", { hypervisor, source: "template", snapshot: { before: "restart", keep: 1 } });
  for (const cores of [1, 2, 3]) await program.edit("web", { cores }).up();
  await program.restore(hypervisor, "web", "steadyvm-2");
  assert.deepEqual([sim.vm("web").running?.cores, sim.vm("web").snapshots.length], ["2", 1]);
});

onBothVersions(
  "the roles in the docs are enough for ISOs, the firewall, protection and placement",
  async (t, version) => {
    const { sim, program, endpoint, deploy } = await setUp(t, { ...CLUSTER, version, virtual: true });
    const hypervisor = { ...endpoint, token: await pasteRoles(sim) };
    const source = program.image("installer", { hypervisor, as: "iso", node: "pve2", path: tempFile(t, tinyIso()) });
    const firewall = {
      policyOut: "DROP",
      rules: [22, 80].map((port) => ({ action: "ACCEPT", protocol: "tcp", port })),
    };
    const cloudInit = { via: "platform", user: "ops", password: "open sesame" };
    const vm = await deploy({
      hypervisor,
      source: undefined,
      node: ["pve2"],
      cores: 1,
      memory: "1GiB",
      firmware: "uefi",
      secureBoot: true,
      disks: { boot: { size: "1GiB", serial: "ROOT-1" } },
      cdroms: { installer: { source } },
      nics: [{ proxmox: { firewall: true, trunks: [20] } }],
      cloudInit,
      proxmox: { firewall, protection: true, balloon: "512MiB", scsiController: "virtio-scsi-pci" },
    });
    const disc = sim.volumes().find(({ volid }) => volid === vm.cds.ide2);
    assert.deepEqual([vm.node, disc?.content, vm.firewall.rules.length], ["pve2", digestOf(tinyIso()).hex, 2]);
    assert.deepEqual([vm.running?.protection, vm.running?.balloon, vm.config.ciuser], ["1", "512", "ops"]);
    await program.assertSettled();

    await program
      .remove("installer")
      .edit("web", {
        cdroms: { installer: {} },
        cloudInit: { ...cloudInit, user: "dev", onChange: "rerun" },
        proxmox: { firewall: { rules: firewall.rules.slice(1) }, protection: false, balloon: false },
      })
      .up();
    assert.deepEqual([vm.cds, vm.firewall.rules.map(({ dport }) => dport)], [{ ide2: null }, ["80"]]);
    assert.deepEqual([Number(vm.config.protection ?? 0), vm.running?.balloon, vm.config.ciuser], [0, "0", "dev"]);
    await program.edit("web", { cdroms: {}, node: ["pve1"] }).up();
    assert.deepEqual([vm.node, vm.cds, vm.power], ["pve1", {}, "running"]);
    await program.destroy();
    assert.deepEqual([names(sim), strays(sim)], [["template"], []]);
  },
);

onBothVersions("the further roles in the docs are enough for HA and mappings", async (t, version) => {
  const { sim, program, endpoint, deploy } = await setUp(t, { ...CLUSTER, version, virtual: true });
  sim.addVm({ name: "donor", config: { hostpci0: "0000:01:00.0" } }).delete();
  sim.hardware("pve1").usb.push({ id: "10c4:ea60", port: "1-2" });
  sim.addMapping("pci", "gpu", { pve1: "0000:01:00.0" });
  sim.addMapping("usb", "zigbee", { pve1: "10c4:ea60" });
  const hypervisor = { ...endpoint, token: await pasteRoles(sim, 2) };
  const devices = { pci: { gpu: { mapping: "gpu" } }, usb: { radio: { mapping: "zigbee" } } };
  const vm = await deploy({ hypervisor, ...devices, proxmox: { ha: { nodes: ["pve1"] } } });
  assert.deepEqual(
    [vm.running?.hostpci0, vm.running?.usb0, vm.ha?.state],
    ["mapping=gpu", "mapping=zigbee", "started"],
  );
  await program.assertSettled();

  await program.edit("web", { pci: {}, usb: {}, proxmox: { ha: { nodes: ["pve1", "pve2"], maxRestart: 3 } } }).up();
  assert.deepEqual([vm.running?.hostpci0, vm.running?.usb0, vm.haEntry?.max_restart], [undefined, undefined, "3"]);
  assert.match(JSON.stringify(vm.haNodes), /pve1.*pve2/);
  await program.edit("web", { proxmox: { ha: { enabled: false } } }).up();
  assert.deepEqual([vm.haEntry, vm.power], [undefined, "running"]);
  await program.edit("web", { ...devices, proxmox: { ha: { nodes: ["pve1"] } } }).up();
  await program.destroy();
  assert.deepEqual([names(sim), strays(sim), sim.haRules()], [["template"], [], {}]);

  const onNode = await sim.api("GET", "/access/permissions", { userid: "steadyvm@pve", path: "/nodes/pve1" });
  assert.deepEqual(Object.keys((onNode as Record<string, object>)["/nodes/pve1"]!), ["Sys.Audit"]);
});

onBothVersions("the lookups work with the roles in the docs, and with an auditor's", async (t, version) => {
  const { sim, endpoint } = await setUp(t, { version });
  const writes = watchWrites(sim);
  for (const token of [await pasteRoles(sim), tokenWith(sim, "/", "PVEAuditor")]) {
    const hypervisor = proxmox({ url: endpoint.url, tls: endpoint.tls, token });
    const here = { hypervisor, node: "pve1" };
    const found = [getVms(here), getNodes({ hypervisor }), getStorages(here), getNetworks(here)];
    assert.deepEqual(
      (await Promise.all(found)).map((entries) => entries.map(({ name }) => name)),
      [["template"], ["pve1"], ["local", "local-lvm"], ["vmbr0"]],
    );
    assert.ok((await getNodes({ hypervisor })).every(({ freeMemory }) => freeMemory! > 0));
  }
  assert.deepEqual(writes(), []);
});

test("an auditor can preview anything, with one login and no false alarm", async (t) => {
  const { sim, program, hypervisor, endpoint, declare, deploy } = await setUp(t);
  program.token("ci", { hypervisor, user: "root@pam", permissions: [{ role: "PVEAuditor" }] });
  program.image("base", { hypervisor, path: tempFile(t, tinyRaw()) });
  await deploy();
  sim.addUser("auditor@pve", "password");
  sim.grant("auditor@pve", "/", "PVEAuditor");
  const auditor = { ...endpoint, username: "auditor@pve", password: "password" };
  for (const name of program.declared.keys()) program.edit(name, { hypervisor: auditor });
  program.edit("web", { cores: 2, nics: [{}, {}], disks: { data: { size: "1GiB" } }, proxmox: { args: "-no-hpet" } });
  const outside = { ha: { nodes: ["pve1"] }, firewall: { rules: [{ action: "DROP" }] }, protection: true };
  const cdroms = { tools: { source: sim.addIso("tools.iso") } };
  declare({ hypervisor: auditor, node: ["pve1"], cdroms, cloudInit: { user: "ops" }, proxmox: outside }, "new");
  program.image("newer", { hypervisor: auditor, path: tempFile(t, tinyRaw("newer")) });

  const writes = watchWrites(sim);
  const { changes, messages } = await program.preview();
  assert.deepEqual(changes.filter((change) => !change.startsWith("update")).sort(), ["create new", "create newer"]);
  assert.match(messages, /^will restart: [^\n]*$/);
  assert.deepEqual([writes(), sim.requests.filter((request) => request.path.endsWith("/ticket")).length], [[], 1]);
});

onBothVersions("a denied call names the privilege and its path, and the VM stays in state", async (t, version) => {
  const { sim, program, endpoint, declare } = await setUp(t, { version });
  const roles = (await sim.api("GET", "/access/roles/Administrator")) as object;
  sim.addRole(
    "NoAgent",
    Object.keys(roles).filter((name) => !/Monitor|GuestAgent/.test(name)),
  );
  declare({ hypervisor: { ...endpoint, token: tokenWith(sim, "/", "NoAgent") }, waitFor: { ip: true } });
  const { error } = await program.up({ expectFailure: true });
  assert.match(
    error,
    version === "8.4" ? /lacks VM.Monitor on \/vms\/100/ : /lacks VM.GuestAgent.Audit .*on \/vms\/100/,
  );
  assert.equal(program.outputs("web").vmId, String(sim.vm("web").vmid));
});

test("a VM that is hidden, out of reach or on another cluster is not taken for gone", async (t) => {
  const { sim, program, hypervisor, endpoint, deploy } = await setUp(t, CLUSTER);
  await deploy({ node: "pve2" });
  const verdict = async (through: object) => {
    const { changes, error, messages } = await program
      .edit("web", { hypervisor: through })
      .preview({ expectFailure: "maybe" });
    assert.ok(!changes.includes("replace web"));
    return error + messages;
  };
  assert.match(
    await verdict({ ...endpoint, token: tokenWith(sim, "/vms/9000", "PVEAuditor") }),
    /lacks VM.Audit on \/vms\/100/,
  );
  assert.match(await verdict((await setUp(t, CLUSTER)).hypervisor), /not the cluster that it was made on/);
  await sim.setOnline("pve2", false);
  assert.match(await verdict(hypervisor), /595/);
});

test("a VM that took a deleted one's id and lagging name is not taken for it", async (t) => {
  const { sim, program, hypervisor, deploy } = await setUp(t, CLUSTER);
  const { vmid } = await deploy();
  sim.vm("web").delete();
  await sim.api("POST", "/nodes/pve1/qemu/9000/clone", { newid: vmid, name: "theirs" });
  // Through another node, the cluster is the same one.
  const { changes } = await program.edit("web", { hypervisor: { ...hypervisor, url: sim.urls[1] } }).up();
  assert.deepEqual([changes, names(sim), sim.vm("theirs").starts], [["replace web"], ["template", "theirs", "web"], 0]);
});

test("no credential goes to a server whose certificate isn't trusted", async (t) => {
  const { sim, program, root, declare, deploy } = await setUp(t);
  for (const tls of [undefined, { fingerprint: "AB:".repeat(31) + "AB" }]) {
    declare({ hypervisor: { ...root, tls } });
    assert.ok((await program.up({ expectFailure: true })).error.includes(sim.fingerprint));
  }
  assert.deepEqual(sim.requests, []);
  assert.equal((await deploy({ hypervisor: { ...root, tls: { ca: sim.ca } } })).power, "running");
});

test("URLs work as they are copied, and a dead node's is passed over", async (t) => {
  const { sim, hypervisor, deploy } = await setUp(t, { nodes: ["pve1", "pve2", "pve3"] });
  await sim.setOnline("pve3", false);
  await deploy({ hypervisor: { ...hypervisor, url: [`${sim.urls[2]}/`, `${sim.urls[1]}/api2/json/`] } });
  assert.deepEqual([...new Set(sim.requests.map(({ listener }) => listener))], ["pve2"]);
});

test("a rejected login says what to check, and the environment's stands in for a revoked one", async (t) => {
  const { sim, program, root, declare, deploy } = await setUp(t);
  declare({ hypervisor: { ...root, username: "root" } });
  assert.match((await program.up({ expectFailure: true })).error, /add the realm, as in "root@pam"/);
  await deploy();
  sim.deleteToken("root@pam!test");
  assert.match((await program.destroy({ expectFailure: true })).error, /rejected the token root@pam!test: check/);
  await program.destroy({ env: { PROXMOX_VE_ENDPOINT: sim.url, PROXMOX_VE_API_TOKEN: sim.addToken("root@pam!new") } });
  assert.deepEqual(names(sim), ["template"]);
});

test("a ticket is renewed before it runs out, and replaced if it is rejected", async (t) => {
  const { sim, clock } = await setUp(t, { virtual: true });
  const logins = [{ username: sim.username, password: sim.password }];
  const driver = openProxmox(
    { platform: "proxmox", urls: sim.urls, logins, tls: { ca: sim.ca }, onUnreachable: "fail" },
    clock!,
  );
  t.after(() => driver.close());
  const statuses = async () => {
    const from = sim.requests.length;
    await Promise.all([driver.identity(), driver.identity()]);
    return sim.requests
      .slice(from)
      .map(({ method, status }) => `${method} ${status}`)
      .sort();
  };
  const renewal = ["GET 200", "GET 200", "POST 200"];
  assert.deepEqual(await statuses(), renewal);
  await clock!.sleep(3 * HOUR);
  assert.deepEqual(await statuses(), renewal);
  sim.expireLogins();
  assert.deepEqual(await statuses(), ["GET 200", "GET 200", "GET 401", "GET 401", "POST 200"]);
});

test("an error with no JSON in it is still told, and no request has a body that pveproxy rejects", async (t) => {
  const { sim, program, declare } = await setUp(t, { virtual: true });
  declare({ cloudInit: { user: "ops" } });
  sim.faults.refuse({ path: "/cluster/nextid", times: Infinity }, 595, "No route to host");
  assert.match((await program.up({ expectFailure: true })).error, /595 No route to host/);
  sim.faults.clear();
  await program.up();
  await program.destroy();
  const bodies = sim.requests.filter(({ method, headers }) => {
    return headers["transfer-encoding"] ?? (method === "DELETE" && Number(headers["content-length"]));
  });
  assert.deepEqual([bodies, names(sim)], [[], ["template"]]);
});

test("a setting that the roles in the docs don't cover is refused in preview, with the privilege", async (t) => {
  const { sim, program, endpoint, deploy } = await setUp(t);
  const vm = await deploy({ hypervisor: { ...endpoint, token: await pasteRoles(sim) }, power: "stopped" });
  sim.hardware("pve1").usb.push({ id: "10c4:ea60", port: "1-2" });
  sim.addMapping("usb", "key", { pve1: "10c4:ea60" });
  for (const [key, value, privilege, at] of [
    ["startup", "order=2", "Sys.Modify", "/"],
    ["ide0", "cdrom,media=cdrom", "Sys.Console", "/"],
    ["usb0", "mapping=key", "Mapping.Use", "/mapping/usb/key"],
  ] as const) {
    const refusal = await program.edit("web", { proxmox: { config: { [key]: value } } }).refusal();
    assert.ok(refusal.includes(`proxmox.config.${key}: takes ${privilege} on ${at},`), refusal);
    sim.addRole(key, [privilege]);
    sim.grant("steadyvm@pve", at, key);
    await program.up();
    assert.equal(vm.config[key], value);
  }
  assert.match(
    await program.edit("web", { proxmox: { ha: {} } }).refusal(),
    /proxmox.ha.enabled: takes Sys.Audit on \/,/,
  );
});

test("the advice to allow a kind of content keeps the kinds that the storage has", async (t) => {
  const storages = [{ name: "local", type: "dir" as const, content: ["images", "rootdir", "snippets"] }];
  const { sim, program, hypervisor, declare } = await setUp(t, { storages });
  const neighbour = sim.addVm({ name: "neighbour" });
  const source = program.image("base", { hypervisor, path: tempFile(t, tinyRaw()) });
  await followAdvice(sim, await program.refusal());
  const [{ content }] = (await sim.api("GET", "/storage")) as [{ content: string }];
  assert.equal(content, "images,import,iso,rootdir,snippets");
  neighbour.start();
  declare({ source, cores: 1, memory: "1GiB", cloudInit: { user: "ops" } });
  await program.up();
});

test("a login that sees no storage for files is told of the grant, and given no command", async (t) => {
  const { sim, program, endpoint } = await setUp(t);
  const hypervisor = { ...endpoint, token: tokenWith(sim, "/vms", "PVEVMAdmin") };
  sim.grant("narrow@pve", "/storage/local-lvm", "PVEDatastoreUser");
  program.image("base", { hypervisor, path: tempFile(t, tinyRaw()) });
  const refusal = await program.refusal();
  assert.match(refusal, /"import" content.*Datastore.Audit/);
  assert.doesNotMatch(refusal, /pvesm/);
});

test("the advice for a missing user and a protected VM can be run as it is", async (t) => {
  const { sim, program, hypervisor, deploy } = await setUp(t);
  (await deploy()).edit({ protection: 1 });
  program.token("ci", { hypervisor, user: "a;b@pve" });
  assert.match(await program.refusal(), /`pveum user add 'a;b@pve'`/);
  await followAdvice(sim, await program.edit("ci", { user: "ci@pve" }).refusal());
  await program.up();
  await followAdvice(sim, (await program.destroy({ expectFailure: true })).error);
  await program.destroy();
  assert.deepEqual(names(sim), ["template"]);
});

test("the privileges in the docs are enough for a PowerState, which leaves a note only if it may", async (t) => {
  for (const mayNote of [false, true]) {
    const { sim, program, endpoint } = await setUp(t, { virtual: true });
    const vm = sim.addVm({ name: "legacy", running: true });
    sim.addUser("switch@pve");
    sim.addRole("Switch", ["VM.Audit", "VM.PowerMgmt", ...(mayNote ? ["VM.Config.Options"] : [])]);
    sim.grant("switch@pve", `/vms/${vm.vmid}`, "Switch");
    const hypervisor = { ...endpoint, token: sim.addToken("switch@pve!pulumi") };
    program.power("switch", { hypervisor, vm: "legacy", restartOn: [1] });
    await program.up();
    let notes: string | undefined;
    sim.faults.before({ path: "/status/shutdown" }, () => (notes = vm.config.description));
    await program.edit("switch", { restartOn: [2] }).up();
    assert.deepEqual([vm.power, vm.stops, notes !== undefined], ["running", 1, mayNote]);
  }
});
