// How long a VM is off for a change of its CPU count, or for a reimage.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { createPool, eventually, guestAddress, guestExec, lab, virsh } from "../test/lab/libvirt";
import { createStack } from "../test/support/stack";
import { realGuests, removeDomains } from "./lab";
import { type Bench, duration, print, printRatio, time } from "./measure";
import { fleet, type Place, simulatedHypercore, simulatedProxmox } from "./stacks";

const otherCores = (round: number): object => ({ cores: round % 2 ? 1 : 2 });

/** Both the boot disk and the seed are swapped. */
function reimage(round: number): object {
  return {
    cloudInit: { user: "root", sshKeys: lab.guestKey.publicKey, hostname: `round${round + 1}`, onChange: "reimage" },
  };
}

/** Makes a VM, and gives the way to change it. */
async function oneVm(bench: Bench, place: Place, edit = otherCores): Promise<(round: number) => Promise<unknown>> {
  const stack = await createStack(bench, { program: fleet(place, 1, edit(-1)) });
  await stack.up();
  return (round) => {
    stack.write(fleet(place, 1, edit(round)));
    return stack.up();
  };
}

/** `edit` gives the arguments of a round. */
async function onLibvirt(bench: Bench, work: string, atMost: number, edit: (round: number) => object): Promise<void> {
  const change = await oneVm(bench, realGuests(await createPool()), edit);
  const watch = ["-oL", "virsh", "--connect", lab.uri, "event", "vm0", "lifecycle", "--loop", "--timestamp"];
  const watcher = spawn("stdbuf", watch);
  let events = "";
  watcher.stdout.on("data", (chunk) => (events += chunk));
  const last = (event: string): number =>
    Date.parse([...events.matchAll(new RegExp(`^(.*): event .*: ${event} `, "gm"))].at(-1)![1]!);

  const { ours, byHand } = await bench.medians(async (round) => {
    await change(round);
    const outage = last("Started") - last("Stopped");
    await virsh("destroy", "vm0");
    const start = await time(() => virsh("start", "vm0"));
    await eventually(async () => guestExec(await guestAddress("vm0"), "true"));
    return { ours: outage, byHand: start };
  });
  watcher.kill();
  await removeDomains();
  printRatio(`Outage of ${work} on libvirt, against virsh start`, ours, byHand, atMost);
}

async function onSimulator(bench: Bench, name: string, place: Place, isUp: () => boolean, tasks: number) {
  const change = await oneVm(bench, place);
  const until = async (up: boolean): Promise<void> => {
    while (isUp() !== up) await sleep(1);
  };
  const { ours } = await bench.medians(async (round) => {
    const [outage] = await Promise.all([until(false).then(() => time(() => until(true))), change(round)]);
    return { ours: outage };
  });
  assert.ok(ours >= tasks - 5, `${name}'s outage of ${ours} ms is shorter than the tasks that it must hold`);
  const result = `${duration(ours)} against ${duration(tasks)}: ${duration(ours - tasks)} more`;
  print(`Outage on ${name}, against its tasks' own time`, result, "300 ms more at most", ours - tasks <= 300);
}

export async function outages(bench: Bench): Promise<void> {
  await onLibvirt(bench, "a CPU change", 1.5, otherCores);
  await onLibvirt(bench, "a reimage", 1.5, reimage);
  await onLibvirt(bench, "a reimage with a snapshot", 2, (round) => ({ ...reimage(round), snapshot: {} }));

  const pve = await simulatedProxmox(bench, { pace: "realistic", guests: { bootTime: 0 } });
  const { stop, task, start } = pve.sim.timings;
  await onSimulator(bench, "Proxmox", pve, () => pve.sim.vm("vm0").power === "running", stop + task + start);

  const hc = await simulatedHypercore(bench, { timings: "realistic", guests: { bootTime: 0 } });
  const { timings } = hc.sim;
  await onSimulator(bench, "HyperCore", hc, () => hc.sim.vm("vm0").state !== "SHUTOFF", timings.task + timings.start);
}
