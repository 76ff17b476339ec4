// A stop takes proof that the VM can start again, and what goes wrong after it is waited out.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { renameSync, writeFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { MINUTE } from "../../provider/time";
import { on } from "../core/setting";
import { createPool, lab, restartDaemon, virsh } from "../lab/libvirt";
import { libvirtSite } from "../sites/libvirt";
import { IMAGE, OUTAGES } from "../sites/site";
import { needs } from "../support/needs";
import { Program } from "../support/program";
import { commandsIn, hypervisor, idleVm, stateOf, storedXml } from "./setting";

const lib = needs("libvirt");

test("a transient domain is not stopped, and the advice makes it persistent", lib, async (t) => {
  const file = path.join(lab.dir, "passing.xml");
  writeFileSync(
    file,
    `<domain type="qemu"><name>passing</name><memory unit="MiB">32</memory><os><type>hvm</type></os></domain>`,
  );
  await virsh("create", file);
  t.after(() => virsh("destroy passing; undefine passing"));
  const program = new Program();
  program.power("switch", { hypervisor, vm: "passing", restartOn: 1, shutdown: { timeout: "1ms" } });
  await program.up();
  const id = await virsh("domid", "passing");

  for (const edit of [{ state: "stopped" }, { state: "running", restartOn: 2 }]) {
    assert.match(await program.edit("switch", edit).refusal(), /transient domain, which libvirt forgets when it stops/);
    await program.up({ expectFailure: true });
    assert.equal(await virsh("domid", "passing"), id);
  }
  execFileSync("sh", ["-c", commandsIn(await program.refusal())[0]]);
  await program.up();
  assert.deepEqual([await stateOf("passing"), (await virsh("domid", "passing")) === id], ["running", false]);
  assert.doesNotMatch(await storedXml("passing"), /steadyvm/);
});

test("a VM that lacks a file or a network for its next start is not stopped", lib, async (t) => {
  const { program, pool, lifecycle } = await idleVm(t, { disks: { data: { size: "8MiB" } } });
  await program.up();
  program.edit("web", { cores: 2 });
  async function assertRefused(why: RegExp) {
    const starts = lifecycle.starts();
    assert.match(await program.refusal(), why);
    assert.match((await program.up({ expectFailure: true })).error, why);
    assert.deepEqual([await stateOf(), lifecycle.starts()], ["running", starts]);
  }
  async function without(file: string, why: RegExp) {
    renameSync(file, path.join(lab.dir, "away"));
    await assertRefused(why);
    renameSync(path.join(lab.dir, "away"), file);
    await virsh("pool-refresh", pool.name);
  }

  const files = [...(await virsh("dumpxml", "web")).matchAll(/<source file='(.*?)'/g)].map(([, file]) => file);
  await without(
    files.find((file) => file.endsWith(".img"))!,
    /not stopped: .*\.img, which drive vda needs, is missing/,
  );

  const iso = path.join((await createPool()).dir, "..", "tools.iso");
  writeFileSync(iso, Buffer.alloc(2048));
  await virsh("attach-disk", "web", iso, "sdc", "--type=cdrom", "--targetbus=scsi", "--subdriver=raw", "--config");
  await virsh("destroy web; start web");
  await without(iso, /tools.iso, which drive sdc needs, is missing/);

  await virsh("net-destroy", lab.network);
  await assertRefused(/not stopped: there is no active network/).finally(() => virsh("net-start", lab.network));
  await program.up();
  assert.equal(lifecycle.starts(), 3);
});

test("outages, and a daemon that restarts, don't leave a VM off", lib, async (t) => {
  const { site, hypervisor, program, declare, facts } = await on(t, libvirtSite);
  const source = program.image("base", { hypervisor, path: IMAGE, ...site.args.image });
  await declare({ source, cores: 1, memory: "64MiB" }).up();

  const troubles = [...OUTAGES.map((outage) => () => site.beginOutage(outage, 2 * MINUTE)), restartDaemon];
  for (const trouble of troubles) {
    const before = await facts();
    const lift = site.strike({ label: "destroy", nth: 1, after: () => trouble() });
    const { error } = await program.edit("web", { cores: before.cores + 1 }).up({ expectFailure: "maybe" });
    assert.ok(lift());
    // libvirt's errors don't tell a refusal that will pass from a bad setting, so a refused change goes back.
    assert.match(error, /^$|running on its old settings/);
    const { power, cores, starts } = await facts();
    assert.deepEqual([power, cores, starts], ["running", before.cores + (error ? 0 : 1), before.starts! + 1]);
  }
});
