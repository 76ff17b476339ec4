// A large .raw.xz, imported into real libvirt.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { appendFileSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import path from "node:path";
import { createPool, lab, type Pool } from "../test/lab/libvirt";
import { createStack } from "../test/support/stack";
import { command } from "../tools/command";
import { type Bench, duration, peakMemory, print, time } from "./measure";
import { bareEngine, fleet } from "./stacks";

const STRETCH = 32 * 2 ** 20;
const GIB = 2 ** 30;
const PIECES = 16;

/** 512 MiB of machine code in equal stretches, with zeros between. xz streams can be joined, so little is packed. */
function image(size: number): string {
  const pack = (input: Buffer): Buffer => execFileSync("xz", { input, maxBuffer: STRETCH });
  const [code, zeros] = [pack(readFileSync(process.execPath).subarray(0, STRETCH)), pack(Buffer.alloc(STRETCH))];
  const file = path.join(lab.dir, `${size / GIB}.raw.xz`);
  for (let at = 0; at < size; at += STRETCH) appendFileSync(file, at % (size / PIECES) === 0 ? code : zeros);
  return file;
}

/** Checks the pool's one volume, and frees its space. Gives how many MiB of it are allocated. */
function takeVolume(pool: Pool, size: number): number {
  const volume = path.join(pool.dir, readdirSync(pool.dir)[0]!);
  const stats = statSync(volume);
  assert.equal(stats.size, size);
  rmSync(volume);
  return Math.round((stats.blocks * 512) / 2 ** 20);
}

async function importing(bench: Bench, file: string) {
  const pool = await createPool();
  const place = { hypervisor: `libvirt({ uri: "${lab.uri}" })`, image: { path: file, storage: pool.name }, vm: {} };
  return { pool, stack: await createStack(bench, { program: fleet(place, 0) }) };
}

async function byHand(file: string, upload: string): Promise<number> {
  const pool = await createPool();
  const script = `virsh vol-create-as "$POOL" disk.raw 2G --allocation 0 && ${upload}`;
  const env = { LIBVIRT_DEFAULT_URI: lab.uri, POOL: pool.name, FILE: file, RAW: path.join(lab.dir, "unpacked.raw") };
  const taken = await time(() => command("sh", ["-c", script], env));
  takeVolume(pool, 2 * GIB);
  rmSync(env.RAW, { force: true });
  return taken;
}

export async function imports(bench: Bench): Promise<void> {
  const small = image(2 * GIB);
  const { ours, bare, piped, sparse } = await bench.medians(async () => {
    const [{ pool, stack }, engine] = [await importing(bench, small), await bareEngine(bench, 1)];
    const whole = await time(() => stack.up());
    takeVolume(pool, 2 * GIB);
    return {
      ours: whole,
      bare: await time(() => engine.up()),
      piped: await byHand(small, 'xz -dc "$FILE" | virsh vol-upload disk.raw /dev/stdin "$POOL"'),
      sparse: await byHand(small, 'xz -dc "$FILE" >"$RAW" && virsh vol-upload disk.raw "$RAW" "$POOL" --sparse'),
    };
  });
  const baseline = Math.min(piped, sparse);
  const speed = baseline / (ours - bare);
  const times = `${duration(ours)}, less ${duration(bare)} for the bare engine, against ${duration(baseline)}`;
  print(
    "Import of 2 GiB, against xz and virsh",
    `${times}: ${speed.toFixed(2)}x the speed`,
    "0.7x at least",
    speed >= 0.7,
  );

  for (const [size, file] of [
    [2 * GIB, small],
    [20 * GIB, image(20 * GIB)],
  ] as const) {
    const { pool, stack } = await importing(bench, file);
    const memory = await peakMemory(stack);
    const allocated = takeVolume(pool, size);
    const result = `${memory} MB, and ${allocated} MiB allocated`;
    print(`Import of ${size / GIB} GiB`, result, "under 250 MB, 512 MiB allocated", memory < 250 && allocated <= 512);
  }
}
