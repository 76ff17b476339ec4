// A real guest gets another CPU and more memory while it runs.
import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect } from "node:net";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createPool, eventually, guestAddress, guestExec, lab, virsh } from "../test/lab/libvirt";
import { createStack } from "../test/support/stack";
import { realGuests, removeDomains } from "./lab";
import { type Bench, duration, print, printRatio, time } from "./measure";
import { bareEngine, fleet } from "./stacks";

const PROBE_EVERY = 50;
const ECHO_PORT = 7;
const MODULE = "<memory model='dimm'><target><size unit='MiB'>128</size><node>0</node></target></memory>";
const size = (cores: number): object => ({ cores, memory: `${128 * (cores + 1)}MiB`, maxCores: 4, maxMemory: "2GiB" });

/** The longest time between two answers from a program in the guest. A restart would cut the connection. */
async function longestGap(address: string, work: () => Promise<unknown>): Promise<number> {
  const socket = connect({ host: address, port: ECHO_PORT, noDelay: true });
  await once(socket, "connect");
  const answers = [performance.now()];
  socket.on("data", () => answers.push(performance.now()));
  const probing = setInterval(() => socket.write("."), PROBE_EVERY);
  await work().finally(() => clearInterval(probing));
  answers.push(performance.now());
  socket.destroy();
  return Math.max(...answers.slice(1).map((at, index) => at - answers[index]!));
}

export async function resizes(bench: Bench): Promise<void> {
  const module = path.join(lab.dir, "module.xml");
  writeFileSync(module, MODULE);
  const figures = await bench.medians(async () => {
    const place = realGuests(await createPool());
    const [stack, engine] = [
      await createStack(bench, { program: fleet(place, 1, size(1)) }),
      await bareEngine(bench, 2),
    ];
    await stack.up();
    const [address, boot] = [await guestAddress("vm0"), await virsh("domid", "vm0")];
    await guestExec(address, `setsid nc -ll -p ${ECHO_PORT} -e cat </dev/null >/dev/null 2>&1 &`);
    await eventually(() => longestGap(address, async () => {}));
    await eventually(() => virsh("guestvcpus", "vm0"));

    stack.write(fleet(place, 1, size(2)));
    let ours = 0;
    const gap = await longestGap(address, async () => (ours = await time(() => stack.up())));
    assert.deepEqual([await guestExec(address, "nproc"), await virsh("domid", "vm0")], ["2", boot]);
    const idleGap = await longestGap(address, () => sleep(ours));

    await engine.up();
    const plugging = await time(() =>
      virsh(`setvcpus vm0 3 --live --config; attach-device vm0 ${module} --persistent`),
    );
    const byHand = plugging + (await time(() => engine.up()));
    await removeDomains();
    return { ours, byHand, gap, idleGap };
  });

  const gaps = `no restart; ${duration(figures.gap)} against ${duration(figures.idleGap)} when left alone`;
  print("Longest gap in a guest's answers while it is resized", gaps, "1 s at most", figures.gap <= 1000);
  printRatio("That up, against virsh plus the bare engine", figures.ours, figures.byHand, 1.25);
}
