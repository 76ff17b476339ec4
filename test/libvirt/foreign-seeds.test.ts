// Adopting a VM that another tool gave a cloud-init seed.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chmodSync, existsSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { test, type TestContext } from "node:test";
import { createPool, define, lab, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { Program } from "../support/program";
import { hypervisor, stateOf, storedXml } from "./setting";

const lib = needs("libvirt");

function makeDisc(name: string, label: string) {
  const cwd = mkdtempSync(path.join(lab.dir, "disc-"));
  chmodSync(cwd, 0o755);
  writeFileSync(path.join(cwd, "user-data"), "#cloud-config\n");
  execFileSync("genisoimage", ["-quiet", "-J", "-V", label, "-o", name, "user-data"], { cwd });
  return path.join(cwd, name);
}

const labelOf = (file: string) => readFileSync(file).toString("latin1", 32_808, 32_840).trim();
const discsOf = async () =>
  [...(await virsh("domblklist", "old")).matchAll(/\S+\.(?:iso|img)$/gm)].map(([file]) => file);

interface Seed {
  name: string;
  label: string;
  by: "file in a pool" | "file outside the pools" | "volume";
  running: boolean;
}

/** A VM with a seed, and before it a disc that only has a seed's name. */
async function adopted(t: TestContext, { name, label, by, running }: Seed) {
  const pool = await createPool();
  const tools = await pool.add(makeDisc("cloud-init-tools.iso", "TOOLS"));
  const seed = by === "file outside the pools" ? makeDisc(name, label) : await pool.add(makeDisc(name, label));
  await virsh("vol-create-as", pool.name, "old.raw", "1M");
  const source = by === "volume" ? `pool="${pool.name}" volume="${name}"` : `file="${seed}"`;
  await define(`<domain type="qemu">
    <name>old</name><memory unit="MiB">64</memory><os><type machine="pc">hvm</type></os>
    <devices>
      <disk type="file"><source file="${pool.dir}/old.raw"/><target dev="vda"/></disk>
      <disk type="file" device="cdrom"><source file="${tools}"/><target dev="hdc"/></disk>
      <disk type="${by === "volume" ? "volume" : "file"}" device="cdrom">
        <driver type="raw"/><source ${source}/><target dev="hdd"/>
      </disk>
    </devices>
  </domain>`);
  if (running) await virsh("start", "old");

  const program = new Program();
  program.vm("old", { hypervisor, adopt: "old", onDelete: "destroy", shutdown: { timeout: "1ms" } });
  t.after(() => program.destroy());
  await program.up();
  return { program, seed, tools };
}

const cloudInit = { user: "ops", onChange: "rerun" };
const SEEDS: Seed[] = [
  { name: "commoninit.iso", label: "cidata", by: "file in a pool", running: true },
  { name: "first-boot.img", label: "CIDATA", by: "file outside the pools", running: false },
  { name: "config.iso", label: "cidata", by: "volume", running: false },
];

for (const old of SEEDS) {
  test(`declaring cloudInit replaces the seed ${old.name}, a ${old.by}, and never deletes it`, lib, async (t) => {
    const { program, seed, tools } = await adopted(t, old);
    await program.edit("old", { cloudInit }).up();
    const [first, second, ...more] = await discsOf();
    assert.deepEqual([first, labelOf(second).toLowerCase(), more], [tools, "cidata", []]);
    assert.match(readFileSync(second, "latin1"), /\bops\b/);
    await program.assertSettled();

    await program.destroy();
    assert.deepEqual([seed, tools, second].map(existsSync), [true, true, false]);
  });
}

for (const by of ["file in a pool", "volume"] as const) {
  test(`a rollback puts the other tool's seed back, as a ${by}`, lib, async (t) => {
    const { program } = await adopted(t, { name: "config.iso", label: "cidata", by, running: true });
    const drives = async () => (await storedXml("old")).match(/<disk [^]*<\/disk>/)![0];
    const before = await drives();
    await program.edit("old", { cloudInit, memory: "9000GiB" }).up({ expectFailure: true });
    assert.deepEqual([await drives(), await stateOf("old")], [before, "running"]);
  });
}
