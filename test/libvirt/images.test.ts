import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { digestOf, serveFiles, tempDir, tinyQcow2 } from "../images/fixtures";
import { createPool, lab, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { Program } from "../support/program";
import { hypervisor, idleVm } from "./setting";

const lib = needs("libvirt");
const MIB = 2 ** 20;

test("every format and compression arrives as the same disk, and holes stay holes", lib, async (t) => {
  const [dir, pool, program] = [tempDir(t), await createPool(), new Program()];
  const disk = Buffer.alloc(96 * MIB);
  for (const at of [0, 5 * MIB + 3, 70 * MIB]) disk.fill("some\0data", at, at + 300_000);
  const original = path.join(dir, "original");
  writeFileSync(original, disk);

  const kinds = [["raw", "xz"], ["qcow2", "gzip"], ["vmdk", "zstd"], ["vpc", "bzip2"], ["vhdx"], ["qcow2"], ["raw"]];
  for (const [index, [format, packer]] of kinds.entries()) {
    const file = path.join(dir, `misleading-${index}.iso`);
    execFileSync("qemu-img", [
      "convert",
      "-f",
      "raw",
      "-O",
      format,
      ...(format === "vpc" ? ["-o", "force_size"] : []),
      original,
      file,
    ]);
    if (packer) writeFileSync(file, execFileSync(packer, ["-1", "-c", file], { maxBuffer: 200 * MIB }));
    program.image(`image${index}`, { hypervisor, path: file, storage: pool.name });
  }
  await program.up();

  assert.equal((await pool.volumes()).length, kinds.length);
  for (const name of await pool.volumes()) {
    execFileSync("qemu-img", ["compare", "-f", "raw", original, path.join(pool.dir, name)]);
    assert.ok(statSync(path.join(pool.dir, name)).blocks * 512 < 8 * MIB, name);
  }
  await program.assertSettled();
  await program.destroy();
  assert.deepEqual(await pool.volumes(), []);
});

test("a download is verified, fetched once, and replaced only for new content", lib, async (t) => {
  const [first, second] = [tinyQcow2("first"), tinyQcow2("second")];
  const server = await serveFiles(t, {
    "a.qcow2": first,
    "mirror.qcow2": first,
    "b.qcow2": second,
    SUMS: `${digestOf(second).hex}  b.qcow2\r\n`,
  });
  const [pool, program] = [await createPool(), new Program()];
  program.image("Debian 13", {
    hypervisor,
    storage: pool.name,
    url: server.url("a.qcow2"),
    checksum: digestOf(second).hex,
  });
  assert.match((await program.up({ expectFailure: true })).error, /checksum/);
  assert.deepEqual([await pool.volumes(), await virsh("secret-list")], [[], ""]);

  await program.edit("Debian 13", { checksum: digestOf(first).hex }).up();
  server.requests.length = 0;
  assert.deepEqual((await program.edit("Debian 13", { url: server.url("mirror.qcow2") }).up()).changes, [
    "update Debian 13",
  ]);
  assert.deepEqual(server.requests, []);

  await program.edit("Debian 13", { url: server.url("b.qcow2"), checksum: server.url("SUMS") }).up();
  const [name, ...others] = await pool.volumes();
  assert.match(name, /^debian-13-[0-9a-f]{8}\.img$/);
  assert.deepEqual([readFileSync(path.join(pool.dir, name)).equals(second), others], [true, []]);
  await program.destroy();
});

test("an image that names a backing file is refused", lib, async (t) => {
  const [file, pool, program] = [path.join(tempDir(t), "overlay.qcow2"), await createPool(), new Program()];
  execFileSync("qemu-img", ["create", "-q", "-f", "qcow2", "-F", "qcow2", "-b", lab.tinyImage, file]);
  program.image("base", { hypervisor, storage: pool.name, path: file });
  assert.match(await program.refusal(), /backing file/);
});

test("an image that a VM depends on is never deleted, and one that was lost is put back", lib, async (t) => {
  const { program, pool, source } = await idleVm(t, { power: "stopped" });
  program.edit("web", { disks: { copy: { source } } });
  await program.up();
  const volumes = await pool.volumes();
  const { imageId, name } = program.outputs("base");

  await virsh("vol-delete", name, pool.name);
  assert.deepEqual((await program.up()).changes, ["update base"]);
  assert.deepEqual(await pool.volumes(), volumes);

  const { messages } = await program
    .edit("web", { source: imageId, disks: { copy: {} } })
    .remove("base")
    .up();
  assert.match(messages, /kept for now, since it may be needed by "web"/);
  assert.deepEqual(await pool.volumes(), volumes);
  await program.destroy();
  assert.deepEqual(await pool.volumes(), []);
});

test("a lost image is not put back with other bytes under its linked clones", lib, async (t) => {
  const [first, second] = [tinyQcow2("first"), tinyQcow2("second")];
  const files = { "latest.qcow2": first };
  const server = await serveFiles(t, files);
  const { program, pool } = await idleVm(t, { power: "stopped" });
  // A process keeps a download for a while, by its whole URL. An image's URL counts without its login.
  const upAs = (user: string, expectFailure = false) =>
    program
      .edit("base", { path: undefined, url: server.url("latest.qcow2").replace("//", `//${user}:a-password@`) })
      .up({ expectFailure });
  await upAs("one");
  const { name } = program.outputs("base");
  await virsh("vol-delete", name, pool.name);

  files["latest.qcow2"] = second;
  for (const user of ["two", "three"]) {
    assert.match((await upAs(user, true)).error, /no longer gives the bytes that volume ".*boot0.qcow2"/);
    assert.ok(!(await pool.volumes()).includes(name));
  }
  files["latest.qcow2"] = first;
  await upAs("four");
  assert.ok(readFileSync(path.join(pool.dir, name)).equals(first));
});
