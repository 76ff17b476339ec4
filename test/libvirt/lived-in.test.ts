// What people do to a VM's volumes over the years: copies, overlays, snapshots and checkpoints.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, statfsSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import path from "node:path";
import { test, type TestContext } from "node:test";
import { tempDir } from "../images/fixtures";
import { createPool, define, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { Program } from "../support/program";
import { commandsIn, hypervisor, idleVm, stateOf, storedXml } from "./setting";

const lib = needs("libvirt");

const filesOf = async () => [...(await virsh("domblklist", "web", "--inactive")).matchAll(/\/.*/g)].flat();
const qemuIo = (file: string, command: string) =>
  execFileSync("qemu-io", [...(command.startsWith("read") ? ["-r", "-U"] : []), "-f", "qcow2", "-c", command, file]);
const overlayOn = (base: string, file: string, format = "qcow2") =>
  execFileSync("qemu-img", ["create", "-q", "-f", "qcow2", "-F", format, "-b", base, file]);

function otherImage(t: TestContext, content = Buffer.alloc(2 ** 20, "other\0")) {
  const file = path.join(tempDir(t), "other.raw");
  writeFileSync(file, content);
  return file;
}

/** A pool on a file system of 1 MiB, and a way to fill all of that but a few pages. */
async function smallPool() {
  const pool = await createPool();
  execFileSync("mount", ["-t", "tmpfs", "-o", "size=1m", "tmpfs", pool.dir]);
  const leave = (pages: number) =>
    writeFileSync(path.join(pool.dir, "filler"), Buffer.alloc((statfsSync(pool.dir).bavail - pages) * 4096, 1));
  return { pool, leave };
}

test("copies of a VM's volumes stay when it is reimaged and destroyed, whatever their names", lib, async (t) => {
  const { program, pool } = await idleVm(t, { power: "stopped", cloudInit: {} });
  await program.up();
  const [[boot, seed], backups] = [await filesOf(), await createPool()];
  const name = path.basename(boot);
  const copies = [
    await backups.add(boot, `${name}.2026-12-01`),
    await backups.add(boot),
    await backups.add(seed),
    await backups.add(boot, name.replace("boot0", "boot2")),
    await pool.add(boot, `${name}.bak`),
    await pool.add(boot, name.replace("boot0", "boot2")),
  ];
  // As copies with no base, they don't hold the image.
  for (const copy of copies.filter((each) => !each.endsWith(".iso")))
    execFileSync("qemu-img", ["rebase", "-b", "", copy]);

  await program.edit("base", { path: otherImage(t) }).up();
  assert.match((await program.destroy()).messages, /left in place.*2026-12-01/);
  assert.deepEqual(copies.filter(existsSync), copies);
  assert.deepEqual(await pool.volumes(), [`${name}.bak`, name.replace("boot0", "boot2")]);
});

test("an overlay that no pool has listed yet keeps its base", lib, async (t) => {
  const { program, pool } = await idleVm(t, { power: "stopped" });
  await program.up();
  const [[boot], elsewhere] = [await filesOf(), await createPool()];
  const image = path.join(pool.dir, program.outputs("base").name);

  overlayOn(boot, path.join(elsewhere.dir, "on-disk"));
  assert.match((await program.destroy({ expectFailure: true })).error, /used by volume ".*on-disk".*untouched/);
  assert.ok(existsSync(boot));
  await virsh("vol-delete", "on-disk", elsewhere.name);

  overlayOn(path.relative(elsewhere.dir, image), path.join(elsewhere.dir, "on-image"), "raw");
  await program.destroy({ expectFailure: "maybe" });
  assert.deepEqual(await pool.volumes(), [path.basename(image)]);
  await virsh("vol-delete", "on-image", elsewhere.name);
});

test(
  "a disk that is used through a link to its folder stays, and a copy that is used holds nothing",
  lib,
  async (t) => {
    const { program, pool } = await idleVm(t, { power: "stopped" });
    await program.up();
    const [[boot], elsewhere, link] = [await filesOf(), await createPool(), `${pool.dir}-link`];
    symlinkSync(pool.dir, link);
    overlayOn(path.join(link, path.basename(boot)), path.join(elsewhere.dir, "overlay"));
    const assertKept = async () => {
      assert.match(
        (await program.destroy({ expectFailure: true })).error,
        /used by volume ".*overlay" \(through .*untouched/,
      );
      assert.ok(existsSync(boot));
    };
    await assertKept();
    await virsh("pool-create-as", "linked", "dir", "--target", link);
    await assertKept();

    const copy = await elsewhere.add(boot);
    execFileSync("qemu-img", ["rebase", "-b", "", copy]);
    overlayOn(copy, path.join(elsewhere.dir, "overlay"));
    await program.destroy();
    await virsh("pool-destroy", "linked");
    assert.deepEqual([await pool.volumes(), existsSync(copy)], [[], true]);
  },
);

test("a deleted disk whose pool is not active is remembered, and erased once it is", lib, async (t) => {
  const other = await createPool();
  const { program } = await idleVm(t, { power: "stopped", disks: { data: { size: "1MiB", storage: other.name } } });
  await program.up();
  await virsh("pool-destroy", other.name);
  const { messages } = await program.edit("web", { disks: {}, deleteDisks: ["data"] }).up();
  assert.match(messages, /kept the detached disk .* for the outage of pool/);

  const declared = [...program.declared];
  assert.match((await program.destroy({ expectFailure: true })).error, /is not active.*untouched/);
  for (const [name, each] of declared) program.declared.set(name, each);
  await virsh("pool-start", other.name);
  await program.up();
  assert.deepEqual(await other.volumes(), []);
});

test(
  "a stopped pool is refused in preview, and so is a disk that has to come back from a renamed one",
  lib,
  async (t) => {
    const { program, pool } = await idleVm(t, { power: "stopped", disks: { data: { size: "1MiB" } } });
    await program.up();
    await virsh("pool-destroy", pool.name);
    execFileSync("sh", ["-c", commandsIn(await program.refusal())[0]]);
    await program.assertSettled();

    const rename = (from: string, to: string) =>
      virsh(
        `pool-destroy ${from}; pool-undefine ${from}; pool-define-as ${to} dir --target ${pool.dir}; pool-start ${to}`,
      );
    await virsh("detach-disk", "web", "vdb", "--config");
    await rename(pool.name, "renamed");
    assert.match(await program.refusal(), /disks\.data\.storage: there is no storage pool "pool-/);
    await rename("renamed", pool.name);
    await program.up();
  },
);

test(
  "a checkpoint keeps a replaced disk, and then goes whole with its VM, an ejected seed included",
  lib,
  async (t) => {
    const { program, pool } = await idleVm(t, { cloudInit: {} });
    await program.up();
    await virsh("checkpoint-create-as", "web", "nightly");
    const [tracked] = await filesOf();
    const { messages } = await program.edit("base", { path: otherImage(t) }).up();
    assert.match(messages, /kept the replaced boot disk for checkpoint "nightly"/);
    assert.ok(existsSync(tracked));
    await virsh("change-media", "web", "sdzz", "--eject", "--config");
    await program.destroy();
    assert.deepEqual([await virsh("list", "--all", "--name"), await pool.volumes()], ["", []]);
  },
);

test("a snapshot still starts after a new image, a new seed and deleteDisks", lib, async (t) => {
  const cloudInit = { user: "one", onChange: "rerun" };
  const { program, pool } = await idleVm(t, { power: "stopped", cloudInit, disks: { data: { size: "1MiB" } } });
  await program.up();
  const before = await filesOf();
  qemuIo(before[1], "write -P 7 0 4k");
  await virsh("snapshot-create-as", "web", "before");

  program.edit("web", { cloudInit: { ...cloudInit, user: "two" }, disks: {}, deleteDisks: ["data"] });
  await program.edit("web", { source: await pool.add(otherImage(t)) }).up();
  const after = await filesOf();
  assert.deepEqual([after.length, after.filter((file) => before.includes(file))], [2, []]);

  await virsh("snapshot-revert", "web", "before", "--running", "--force");
  assert.deepEqual([await stateOf(), await filesOf()], ["running", before]);
  qemuIo(before[1], "read -P 7 0 4k");

  // The revert took the record back too. The disk that was in service since is not taken for an unfinished one.
  qemuIo(after[0], "write -P 8 0 4k");
  await program.up();
  qemuIo(after[0], "read -P 8 0 4k");
  await program.destroy();
  assert.deepEqual(await pool.volumes(), ["other.raw"]);
});

for (const between of ["nothing", "a refresh", "an up"])
  test(`what was made after a snapshot goes with the VM, after a revert and ${between}`, lib, async (t) => {
    const { program, pool } = await idleVm(t, { power: "stopped", cloudInit: { user: "one", onChange: "rerun" } });
    await program.up();
    for (const name of ["first", "second"]) {
      await virsh("snapshot-create-as", "web", name);
      program.edit("web", { cloudInit: { user: name, onChange: "rerun" } });
      await program.edit("base", { path: otherImage(t, Buffer.alloc(2 ** 20, `${name}\0`)) }).up();
    }
    await virsh("snapshot-revert", "web", "first", "--force");
    if (between === "a refresh") await program.refresh();
    if (between === "an up") await program.up();
    await program.destroy();
    assert.deepEqual(await pool.volumes(), []);
  });

for (const kind of ["snapshot", "checkpoint"])
  test(`a replaced disk goes once its ${kind} has been deleted, which takes --metadata`, lib, async (t) => {
    const { program } = await idleVm(t, { power: kind === "checkpoint" ? "running" : "stopped" });
    await program.up();
    const [old] = await filesOf();
    await virsh(`${kind}-create-as`, "web", "before");
    await program.edit("base", { path: otherImage(t) }).up();
    assert.ok(existsSync(old));
    await virsh(`${kind}-delete`, "web", "before", "--metadata");
    await program.up();
    assert.ok(!existsSync(old));
  });

test("a disk that was added after a snapshot comes back with its data after a revert", lib, async (t) => {
  const { program } = await idleVm(t, { power: "stopped" });
  await program.up();
  await virsh("snapshot-create-as", "web", "before");
  await program.edit("web", { disks: { data: { size: "1MiB" } } }).up();
  const files = await filesOf();
  qemuIo(files[1], "write -P 7 0 4k");
  await virsh("snapshot-revert", "web", "before", "--force");
  await program.up();
  assert.deepEqual(await filesOf(), files);
  qemuIo(files[1], "read -P 7 0 4k");
});

test("an overlay that no pool has listed yet keeps its base a template", lib, async (t) => {
  const { program, pool } = await idleVm(t, { template: true });
  await program.up();
  overlayOn((await filesOf())[0], path.join(pool.dir, "by-hand"));
  const { error } = await program.edit("web", { template: false }).up({ expectFailure: true });
  assert.match(error, /can't change while volume ".*by-hand" depends on this template/);
  assert.equal(await stateOf(), "shut off");
  await virsh("vol-delete", "by-hand", pool.name);
});

test(
  "under an external snapshot, a VM shows no change, grows, and gets its overlay back in a rollback",
  lib,
  async (t) => {
    const disks = { boot: {}, data: { size: "1MiB", libvirt: { format: "raw" } } };
    const { program, pool, source, basics } = await idleVm(t, { disks });
    await program.up();
    const volumes = await filesOf();
    await virsh("snapshot-create-as", "web", "backup", "--disk-only");
    const overlays = await filesOf();
    await program.assertSettled();

    await virsh("destroy", "web");
    for (const file of overlays) qemuIo(file, "write -P 7 0 4k");
    await program.edit("web", { power: "stopped", disks: { ...disks, data: { ...disks.data, size: "2MiB" } } }).up();
    assert.match(await virsh("domblkinfo", "web", "vdb"), /Capacity:\s+2097152/);
    assert.equal(statSync(volumes[1]).size, 2 ** 20);
    program.vm("copy", { ...basics, source: "web", power: "stopped" });
    await program.up();
    for (const file of (await virsh("domblklist", "copy")).match(/\/.*/g)!) qemuIo(file, "read -P 7 0 4k");
    await program.remove("copy").edit("web", { power: "running" }).up();

    const other = await pool.add(otherImage(t));
    await program.edit("web", { source: other, memory: "9000GiB" }).up({ expectFailure: true });
    assert.deepEqual([await stateOf(), await filesOf()], ["running", overlays]);
    await program.edit("web", { source, memory: basics.memory }).up();

    await program.edit("web", { source: other, disks: {}, deleteDisks: ["data"] }).up();
    const [boot, ...others] = await filesOf();
    assert.deepEqual([await virsh("vol-dumpxml", boot).then((xml) => xml.includes(other)), others], [true, []]);
    for (const file of overlays) qemuIo(file, "read -P 7 0 4k");
    assert.deepEqual(volumes.filter(existsSync), volumes);
    for (const file of overlays) await virsh("vol-delete", file);
  },
);

test("an adopted VM shows no change under an external snapshot, and is not destroyed there", lib, async () => {
  const [pool, program] = [await createPool(), new Program()];
  await virsh("vol-create-as", pool.name, "old.qcow2", "1M", "--format", "qcow2");
  const file = path.join(pool.dir, "old.qcow2");
  await define(`<domain type="qemu"><name>web</name><memory>65536</memory><os><type>hvm</type></os><devices>
    <disk type="file"><driver type="qcow2"/><source file="${file}"/><target dev="vda"/></disk></devices></domain>`);
  program.vm("web", { hypervisor, adopt: "web", power: "stopped", onDelete: "destroy", disks: { boot: { slot: 0 } } });
  await program.up();
  await virsh("snapshot-create-as", "web", "backup", "--disk-only", "--no-metadata");
  await program.assertSettled();

  const xml = await storedXml();
  assert.match((await program.destroy({ expectFailure: true })).error, /under an external snapshot.*blockcommit/);
  assert.deepEqual([await storedXml(), await pool.volumes()], [xml, ["old.backup", "old.qcow2"]]);
  await virsh("undefine", "web");
});

test("an image whose last bytes don't fit is not stored", lib, async (t) => {
  const { pool, leave } = await smallPool();
  leave(15);
  const program = new Program();
  program.image("base", { hypervisor, storage: pool.name, path: otherImage(t, Buffer.alloc(16 * 4096, "data\0")) });
  assert.match((await program.up({ expectFailure: true })).error, /may be full|No space left/);
  assert.ok(!(await pool.volumes()).some((name) => name.startsWith("base")));
});

test("a seed that doesn't fit is never attached", lib, async (t) => {
  const { pool, leave } = await smallPool();
  const cloudInit = { user: "one", onChange: "rerun" };
  const { program, lifecycle } = await idleVm(t, { storage: pool.name, cloudInit });
  await program.up();
  const before = await filesOf();
  leave(2);
  const { error } = await program.edit("web", { cloudInit: { ...cloudInit, user: "two" } }).up({ expectFailure: true });
  assert.match(error, /may be full|No space left/);
  assert.deepEqual([await filesOf(), lifecycle.stops()], [before, 0]);
  await program.destroy();
  assert.deepEqual(await pool.volumes(), ["filler"]);
});

test("an image that something was committed into shows in preview", lib, async (t) => {
  const { program } = await idleVm(t);
  await program.up();
  await program.edit("web", { power: "stopped" }).up();
  assert.doesNotMatch((await program.preview()).messages, /altered/);
  const [boot] = await filesOf();
  qemuIo(boot, "write -P 7 0 4k");
  execFileSync("qemu-img", ["commit", "-q", boot]);
  assert.match((await program.preview()).messages, /its file has been altered since its import/);
});

test("an image that moves to another pool reimages nothing, and both copies go with the stack", lib, async (t) => {
  const { program, pool, lifecycle } = await idleVm(t);
  await program.up();
  const [before, other] = [await filesOf(), await createPool()];
  await program.edit("base", { storage: other.name }).up();
  assert.deepEqual([await filesOf(), lifecycle.stops()], [before, 0]);
  await program.assertSettled();
  await program.destroy();
  assert.deepEqual([await pool.volumes(), await other.volumes()], [[], []]);
});

for (const edit of [{ template: true }, { power: "stopped" }])
  test(`a VM that ran doesn't start with its host after ${JSON.stringify(edit)}`, lib, async (t) => {
    const { program } = await idleVm(t);
    const autostarting = () => virsh("list", "--all", "--autostart", "--name");
    await program.up();
    assert.equal(await autostarting(), "web");
    await program.edit("web", edit).up();
    assert.equal(await autostarting(), "");
  });

test("another pool for a disk that was detached by hand is refused in preview", lib, async (t) => {
  const { program } = await idleVm(t, { power: "stopped", disks: { data: { size: "1MiB" } } });
  await program.up();
  await virsh("detach-disk", "web", "vdb", "--config");
  program.edit("web", { disks: { data: { size: "1MiB", storage: (await createPool()).name } } });
  assert.match(await program.refusal(), /disks\.data\.storage: libvirt can't move a disk/);
});

test("a key that comes back gets a new disk, while a snapshot keeps its old one", lib, async (t) => {
  const disks = { data: { size: "1MiB" } };
  const { program, pool } = await idleVm(t, { power: "stopped", disks });
  await program.up();
  const [, old] = await filesOf();
  qemuIo(old, "write -P 7 0 4k");
  await virsh("snapshot-create-as", "web", "before");
  await program.edit("web", { disks: {}, deleteDisks: ["data"] }).up();
  await program.edit("web", { disks, deleteDisks: [] }).up();
  qemuIo((await filesOf())[1], "read -P 0 0 4k");
  await virsh("snapshot-revert", "web", "before", "--force");
  qemuIo(old, "read -P 7 0 4k");
  await program.destroy();
  assert.deepEqual(await pool.volumes(), []);
});

test("after a blockcopy, the stale disk isn't attached again, and a reimage is refused", lib, async (t) => {
  const { program } = await idleVm(t, { clone: "full", disks: { data: { size: "1MiB" } } });
  await program.up();
  const { dir } = await createPool();
  for (const drive of ["vda", "vdb"])
    await virsh("blockcopy", "web", drive, path.join(dir, drive), "--pivot", "--wait", "--transient-job");
  const copies = await filesOf();
  await program.assertSettled();
  assert.match(await program.edit("base", { path: otherImage(t) }).refusal(), /nothing shows that this is the disk/);
  await program.destroy();
  assert.deepEqual(copies.filter(existsSync), copies);
});

test("the forecast of a restart names a disk that only the running guest has", lib, async (t) => {
  const { program, pool } = await idleVm(t);
  await program.up();
  const file = await pool.add(otherImage(t), "mine.raw");
  await virsh("attach-disk", "web", file, "vdc", "--live");
  await program.assertSettled();
  assert.match((await program.edit("web", { cores: 2 }).preview()).messages, /The stop detaches \S+mine\.raw/);
  await program.up();
  assert.doesNotMatch(await virsh("domblklist", "web"), /mine/);
  assert.ok(existsSync(file));
});
