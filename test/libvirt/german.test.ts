// libvirtd words its errors in the host's language.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import path from "node:path";
import { before, describe, test, type TestContext } from "node:test";
import { withLog } from "../../provider/log";
import { createPool, eventually, lab, type Pool, restartDaemon, virsh } from "../lab/libvirt";
import { IMAGE } from "../sites/site";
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

  /** Copies a volume of the pool until the daemon has refused one call of the program's with that name. */
  async function upDuringCopy(t: TestContext, program: Program, pool: Pool, volume: string, call: string) {
    const log = path.join(bin, `${call}.log`);
    const copy = path.join(bin, "copy.xml");
    writeFileSync(
      copy,
      "<volume><name>copy</name><capacity>1</capacity><target><format type='qcow2'/></target></volume>",
    );
    writeFileSync(hold, "");
    t.after(() => rmSync(hold, { force: true }));
    const copying = virsh("vol-create-from", pool.name, copy, volume, "--inputpool", pool.name);
    await eventually(() => assert.rejects(virsh("pool-refresh", pool.name), /asynchrone/));

    const refusal = new RegExp(`call ${call} on libvirt at qemu:///system, \\d+ ms: .*libvirt says`);
    const release = eventually(() => assert.match(readFileSync(log, "utf8"), refusal), 60_000).finally(() =>
      rmSync(hold),
    );
    const up = withLog({ STEADYVM_LOG: log }, { subject: "up", redact: String }, () => program.up());
    await Promise.all([up, release, copying]);
  }

  test("an import waits for a busy pool", async (t) => {
    const [pool, program] = [await createPool(), new Program()];
    await virsh("vol-create-as", pool.name, "theirs", "1M");
    program.image("base", { hypervisor, path: IMAGE, storage: pool.name });
    await upDuringCopy(t, program, pool, "theirs", "refreshPool");
    assert.deepEqual(await pool.volumes(), [program.outputs("base").name, "copy", "theirs"]);
  });

  test("a deletion waits for a volume that is being copied", async (t) => {
    const [pool, program] = [await createPool(), new Program()];
    program.image("base", { hypervisor, path: IMAGE, storage: pool.name });
    await program.up();
    const { name } = program.outputs("base");
    await upDuringCopy(t, program.remove("base"), pool, name, "deleteVolume");
    assert.deepEqual(await pool.volumes(), ["copy"]);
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
