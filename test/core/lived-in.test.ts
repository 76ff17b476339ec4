// Rules of the planner for VMs with a history. The hypervisor is the Proxmox simulator.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { z } from "zod";
import { PLATFORMS } from "../../provider/drivers";
import { decodeRecord } from "../../provider/record/record-format";
import { schemasFor } from "../../provider/schema";
import { UNKNOWN } from "../../provider/schema/parse";
import { declareWeb, factsOf } from "../contract/setting";
import { digestOf } from "../images/fixtures";
import { IMAGE, OTHER_IMAGE } from "../sites/site";
import { Program } from "../support/program";
import { webServer } from "../transport/servers";
import { on, SIMULATORS } from "./setting";

/** Each argument and each part of one, with the first NIC and the disk "data" standing for all. */
function pathsOf(schema: any, at: (string | number)[] = []): (string | number)[][] {
  const parts: [string | number, unknown][] = schema.properties
    ? Object.entries(schema.properties)
    : schema.items?.properties
      ? [[0, schema.items]]
      : schema.additionalProperties?.properties
        ? [["data", schema.additionalProperties]]
        : [];
  return parts.flatMap(([key, each]) => [[...at, key], ...pathsOf(each, [...at, key])]);
}

function withUnknown(value: any, [key, ...rest]: (string | number)[]): any {
  if (key === undefined) return UNKNOWN;
  return Object.assign(Array.isArray(value) ? [...value] : { ...value }, { [key]: withUnknown(value?.[key], rest) });
}

test("an unknown value, whichever it is, hides neither a reimage nor a deleted disk", async (t) => {
  const { site } = await on(t, SIMULATORS.proxmox);
  const disks = { data: { size: "1GiB" }, old: { size: "1GiB" } };
  const { program } = declareWeb(site, {
    disks,
    cloudInit: { user: "ops", onChange: "reimage" },
    waitFor: { ip: false },
  });
  await program.up();
  const edit = { disks: { data: disks.data }, deleteDisks: ["old"], cloudInit: { user: "dev", onChange: "reimage" } };
  const declared = program.edit("web", edit).declared.get("web")!;

  const schema = z.toJSONSchema(schemasFor(PLATFORMS).clonedVm.block, { io: "input", unrepresentable: "any" });
  const paths = pathsOf(schema).filter((path) => !path.includes("libvirt") && !path.includes("hypercore"));
  assert.ok(paths.length > 80);
  for (const path of paths) {
    program.declared.set("web", { ...declared, args: withUnknown(declared.args, path) });
    const { messages, error } = await program.preview({ expectFailure: "maybe" });
    // A part that is given alone may be refused for want of another, and then nothing is erased either.
    if (error && path.length > 1) continue;
    assert.match(messages, /will delete disk:[^]*will reimage:/, `${path.join(".")}: ${error || messages}`);
  }
});

test("an adoption of a VM that isn't known yet is forecast at its worst", async (t) => {
  const { declare } = await on(t, SIMULATORS.proxmox);
  const args = { adopt: UNKNOWN, source: "template", deleteDisks: ["old"], cloudInit: { onChange: "reimage" } };
  assert.match((await declare(args).preview()).messages, /will delete disk:[^]*will reimage:[^]*will restart:/);
});

test("the autostart that we gave a VM goes while it is meant to be off, and a declared one stays", async (t) => {
  const { site, declare, program, hypervisor } = await on(t, SIMULATORS.proxmox);
  program.vm("declared", { hypervisor, source: site.template, autostart: true });
  await declare({ source: site.template }).up();
  const after = async (edit: object) => {
    await program.edit("web", edit).up();
    await program.assertSettled();
    return site.sim.vm("web").stored.onboot;
  };
  program.edit("declared", { power: "stopped" });
  assert.deepEqual(
    [await after({ power: "stopped" }), await after({ power: undefined }), await after({ template: true })],
    ["0", "1", "0"],
  );
  assert.equal(site.sim.vm("declared").stored.onboot, "1");
});

test("an address that the guest never gets is no output", async (t) => {
  const { site, declare, program } = await on(t, SIMULATORS.proxmox);
  site.sim.guests.agent = false;
  const nics = (host: number) => [{ ipv4: { address: `192.0.2.${host}/24` } }];
  await declare({ source: site.template, nics: nics(1), cloudInit: { onChange: "ignore" } }).up();
  for (const host of [2, 3]) {
    await program.edit("web", { nics: nics(host) }).up();
    await program.refresh();
    assert.equal(program.outputs("web").ipv4, "192.0.2.1");
  }
  await program.edit("web", { cloudInit: { onChange: "rerun" } }).up();
  assert.equal(program.outputs("web").ipv4, "192.0.2.3");
});

test("a secret setting's old value stays out of the record, and a long secret out of a hook's words", async (t) => {
  const { site, hypervisor } = await on(t, SIMULATORS.proxmox);
  const program = new Program({ clock: site.clock });
  const long = `${"k".repeat(300)}-its-end`;
  const secrets = ["proxmox.osType", "description"];
  program.vm(
    "web",
    { hypervisor, source: site.template, proxmox: { osType: "solaris" }, description: long },
    { secrets },
  );
  await program.up();

  const records: unknown[] = [];
  site.sim.faults.before({ path: "/status/shutdown" }, () =>
    records.push(decodeRecord(/steadyvm:(\S+)/.exec(site.sim.vm("web").config.description!)![1])),
  );
  const restartGroup = { name: "web", healthy: `echo ${long}; exit 1`, timeout: "1ms" };
  const { error } = await program.edit("web", { proxmox: { osType: "w2k" }, restartGroup }).up({ expectFailure: true });
  assert.match(JSON.stringify(records), /pendingUpdate/);
  assert.doesNotMatch(JSON.stringify(records) + error, /solaris|its-end/);
  assert.equal(site.sim.vm("web").running?.ostype, "solaris");
});

test("after a snapshot has brought the old boot disk back, the preview tells the truth", async (t) => {
  const { site } = await on(t, SIMULATORS.proxmox);
  const { program } = declareWeb(site);
  await program.up();
  const [vm, before] = [site.sim.vm("web"), await factsOf(site)];
  vm.takeSnapshot("before");
  assert.match((await program.edit("base", { path: OTHER_IMAGE }).up()).messages, /kept the replaced boot disk/);
  await program.assertSettled();

  vm.rollBack("before");
  assert.deepEqual((await factsOf(site)).disks, before.disks);
  assert.match((await program.preview()).messages, /will reimage: source/);
});

test("old notes that someone restores cause no second reimage", async (t) => {
  const { site } = await on(t, SIMULATORS.proxmox);
  const { program } = declareWeb(site);
  await program.up();
  const vm = site.sim.vm("web");
  const { description } = vm.config;
  await program.edit("base", { path: OTHER_IMAGE }).up();
  const before = await factsOf(site);
  vm.edit({ description });
  await program.up();
  assert.deepEqual(await factsOf(site), before);
});

test("a disk that a rollback can't remove doesn't leave the VM stopped", async (t) => {
  const { site, declare, program } = await on(t, SIMULATORS.proxmox);
  await declare({ source: site.template, memory: "1GiB" }).up();
  const vm = site.sim.vm("web");
  vm.edit({ protection: 1 });
  const edit = { memory: "9000GiB", disks: { data: { size: "1GiB" } } };
  assert.match((await program.edit("web", edit).up({ expectFailure: true })).error, /The VM is running/);
  assert.equal(vm.running?.memory, "1024");
});

test("a download is known by its checksum, whichever way that is given", async (t) => {
  const { site } = await on(t, SIMULATORS.proxmox);
  const [first, second] = [readFileSync(IMAGE), readFileSync(OTHER_IMAGE)];
  const sums = (bytes: Buffer) => Buffer.from(`${digestOf(bytes).hex}  d.qcow2\n`);
  const files: Record<string, Buffer> = {
    "a/d.qcow2": first,
    "a/SUMS": sums(first),
    "b/d.qcow2": first,
    "b/SUMS": sums(first),
  };
  const server = await webServer(t, ({ url }, response) => response.end(files[url!.slice(1)]));
  const from = (mirror: string) => ({
    url: `${server.url}/${mirror}/d.qcow2`,
    checksum: `${server.url}/${mirror}/SUMS`,
  });
  const { program } = declareWeb(site);
  await program.edit("base", { path: undefined, ...from("a") }).up();
  const before = await factsOf(site);

  for (const edit of [from("b"), { checksum: `sha512:${digestOf(first, "sha512").hex}` }, from("b")]) {
    assert.doesNotMatch((await program.edit("base", edit).preview()).messages, /will reimage/);
    await program.up();
    assert.deepEqual(await factsOf(site), before);
  }
  Object.assign(files, { "b/d.qcow2": second, "b/SUMS": sums(second) });
  assert.match((await program.edit("base", { name: "next" }).preview()).messages, /will reimage/);
  await program.up();
  assert.notEqual((await factsOf(site)).disks[0].id, before.disks[0].id);
});

test("a reimage for cloud-init's sake is put down to cloudInit, and is no drift", async (t) => {
  const { site, declare, program } = await on(t, SIMULATORS.proxmox);
  await declare({ source: site.template, cloudInit: { user: "ops", onChange: "reimage" } }).up();
  const { messages } = await program.edit("web", { cloudInit: { user: "dev", onChange: "reimage" } }).preview();
  assert.match(messages, /will reimage: cloudInit/);
  assert.doesNotMatch(messages, /source|drift/);
});

test("a new name for the image that filled a data disk forecasts no restart", async (t) => {
  const { site, hypervisor, program, declare, facts } = await on(t, SIMULATORS.proxmox);
  const source = program.image("files", { hypervisor, ...site.args.image, path: IMAGE });
  await declare({ source: site.template, disks: { data: { source } } }).up();
  const before = await facts();
  assert.doesNotMatch((await program.edit("files", { name: "renamed" }).preview()).messages, /will restart/);
  await program.up();
  assert.deepEqual(await facts(), before);
});

test('restart: "deny" refuses a source that isn\'t known yet, unless the boot disk is kept', async (t) => {
  const { site, declare, program } = await on(t, SIMULATORS.proxmox);
  await declare({ source: site.template, restart: "deny" }).up();
  assert.match(await program.edit("web", { source: UNKNOWN }).refusal(), /restart: is "deny", .* source/);
  await program.edit("web", { onSourceChange: "ignore" }).preview();
});

test("a device's secret setting stays out of the record, and a rollback still puts it back", async (t) => {
  const { site, hypervisor, program } = await on(t, SIMULATORS.proxmox);
  const disks = (cache: string) => ({ data: { size: "1GiB", proxmox: { cache } } });
  const secrets = ["disks.data.proxmox.cache"];
  program.vm("web", { hypervisor, source: site.template, disks: disks("directsync") }, { secrets });
  await program.up();

  const [vm, records] = [site.sim.vm("web"), [] as unknown[]];
  site.sim.faults.before({ path: "/status/shutdown" }, () =>
    records.push(decodeRecord(/steadyvm:(\S+)/.exec(vm.config.description!)![1])),
  );
  vm.failNextStart();
  await program.edit("web", { disks: disks("writeback") }).up({ expectFailure: true });
  assert.match(JSON.stringify(records), /pendingUpdate/);
  assert.doesNotMatch(JSON.stringify(records), /directsync|writeback/);
  assert.match(vm.running!.scsi1!, /cache=directsync/);
});

test("a sums file is fetched once in a run", async (t) => {
  const { site } = await on(t, SIMULATORS.proxmox);
  const image = readFileSync(IMAGE);
  let fetches = 0;
  const server = await webServer(t, ({ url }, response) =>
    response.end(url === "/SUMS" ? (fetches++, `${digestOf(image).hex}  d.qcow2\n`) : image),
  );
  const { program } = declareWeb(site);
  await program.edit("base", { path: undefined, url: `${server.url}/d.qcow2`, checksum: `${server.url}/SUMS` }).up();
  assert.equal(fetches, 1);
});

test("a deleted disk that a snapshot has brought back still goes with its VM", async (t) => {
  const { site } = await on(t, SIMULATORS.proxmox);
  const { program } = declareWeb(site, { disks: { data: { size: "1GiB" } }, power: "stopped" });
  await program.up();
  const vm = site.sim.vm("web");
  const volume = vm.volumes.scsi1!.volid;
  vm.takeSnapshot("monday");
  await program.edit("web", { disks: {}, deleteDisks: ["data"] }).up();
  vm.rollBack("monday");
  await program.up();
  assert.equal(vm.volumes.scsi1?.volid, volume);
  await program.destroy();
  assert.ok(!site.sim.volumes().some(({ volid }) => volid === volume));
});
