// libvirtd words its errors in the host's language.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import path from "node:path";
import { before, describe, test, type TestContext } from "node:test";
import { connectionFor } from "../../provider/drivers/libvirt/connection";
import { Host } from "../../provider/drivers/libvirt/host";
import { Client } from "../../provider/drivers/libvirt/rpc/client";
import { withLog } from "../../provider/log";
import { systemClock } from "../../provider/time";
import { createPool, eventually, lab, type Pool, restartDaemon, virsh } from "../lab/libvirt";
import { IMAGE, OTHER_IMAGE } from "../sites/site";
import { needs } from "../support/needs";
import { Program } from "../support/program";
import { hypervisor, idleVm } from "./setting";

describe("on a host whose language is German", needs("libvirt"), () => {
  const bin = path.join(lab.dir, "german");
  const hold = path.join(bin, "hold");

  before(async () => {
    mkdirSync(bin);
    execFileSync("localedef", ["-i", "de_DE", "-f", "UTF-8", path.join(bin, "de_DE.UTF-8")]);
    // Lets a test keep one of the daemon's copies going for as long as it likes.
    const slowCopy = `#!/bin/sh\nwhile [ "$1" = convert -a -e ${hold} ]; do sleep 0.1; done\nexec /usr/bin/qemu-img "$@"\n`;
    writeFileSync(path.join(bin, "qemu-img"), slowCopy, { mode: 0o755 });
    await restartDaemon({ LOCPATH: bin, LC_ALL: "de_DE.UTF-8", LANGUAGE: "de", PATH: `${bin}:${process.env.PATH}` });
  });

  /** The copy lasts for as long as `hold` exists. */
  async function beginCopy(t: TestContext, pool: Pool, volume: string) {
    const copy = path.join(bin, "copy.xml");
    writeFileSync(
      copy,
      "<volume><name>copy</name><capacity>1</capacity><target><format type='qcow2'/></target></volume>",
    );
    writeFileSync(hold, "");
    t.after(() => rmSync(hold, { force: true }));
    const copying = virsh("vol-create-from", pool.name, copy, volume, "--inputpool", pool.name);
    await eventually(() => assert.rejects(virsh("pool-refresh", pool.name), /asynchrone/));
    return { copying };
  }

  /** Copies a volume of the pool until the daemon has refused one call of `work`'s with that name. */
  async function duringCopy(t: TestContext, work: () => Promise<unknown>, pool: Pool, volume: string, call: string) {
    const log = path.join(bin, `${pool.name}.log`);
    const { copying } = await beginCopy(t, pool, volume);
    const refusal = new RegExp(`call ${call} on libvirt at qemu:///system, \\d+ ms: .*libvirt says`);
    const release = eventually(() => assert.match(readFileSync(log, "utf8"), refusal), 60_000).finally(() =>
      rmSync(hold),
    );
    const working = withLog({ STEADYVM_LOG: log }, { subject: "up", redact: String }, work);
    await Promise.all([working, release, copying]);
  }

  test("an import waits for a busy pool", async (t) => {
    const [pool, program] = [await createPool(), new Program()];
    await virsh("vol-create-as", pool.name, "theirs", "1M");
    program.image("base", { hypervisor, path: IMAGE, storage: pool.name });
    await duringCopy(t, () => program.up(), pool, "theirs", "refreshPool");
    assert.deepEqual(await pool.volumes(), [program.outputs("base").name, "copy", "theirs"]);
  });

  test("a deletion waits for a volume that is being copied", async (t) => {
    const [pool, program] = [await createPool(), new Program()];
    program.image("base", { hypervisor, path: IMAGE, storage: pool.name });
    await program.up();
    const { name } = program.outputs("base");
    await duringCopy(t, () => program.remove("base").up(), pool, name, "refreshPool");
    assert.deepEqual(await pool.volumes(), ["copy"]);
  });

  test("so does a deletion that had looked at the pools before the copy began", async (t) => {
    const pool = await createPool();
    await virsh("vol-create-as", pool.name, "ours", "1M");
    const client = new Client(connectionFor({ platform: "libvirt" }, { LIBVIRT_DEFAULT_URI: lab.uri }), systemClock);
    t.after(() => client.close());
    await duringCopy(t, () => new Host(client).storage.delete(`${pool.name}/ours`), pool, "ours", "deleteVolume");
    assert.deepEqual(await pool.volumes(), ["copy"]);
  });

  test("a preview doesn't wait for a busy pool to see what needs a replaced disk", async (t) => {
    const { program, pool } = await idleVm(t, { power: "stopped" });
    await program.up();
    await virsh("snapshot-create-as", "web", "before");
    await program.edit("base", { path: OTHER_IMAGE }).up();
    await virsh("vol-create-as", pool.name, "theirs", "1M");
    const { copying } = await beginCopy(t, pool, "theirs");
    await program.assertSettled();
    await assert.rejects(virsh("pool-refresh", pool.name), /asynchrone/);
    rmSync(hold);
    await copying;
  });

  test("an image whose file was removed behind the pool's back is put back", async (t) => {
    const { program, pool } = await idleVm(t, { power: "stopped" });
    await program.up();
    const file = path.join(pool.dir, program.outputs("base").name);
    const content = readFileSync(file);
    rmSync(file);
    await program.up();
    assert.ok(readFileSync(file).equals(content));
  });

  test("a pool whose folder has gone is an error, and is not waited for", async () => {
    const [pool, program] = [await createPool(), new Program()];
    rmSync(pool.dir, { recursive: true });
    program.vm("web", { hypervisor, source: `${pool.name}/base.img` });
    assert.match(await program.refusal(), /libvirt says: .*Verzeichnis/);
  });
});
