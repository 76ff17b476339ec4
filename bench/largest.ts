// A preview of 10,000 VMs on 20 simulated clusters, against the bare engine and against 1,000 on two.
import { createStack } from "../test/support/stack";
import { type Bench, duration, peakMemory, print, printRatio, time } from "./measure";
import { bareEngine, NO_CHANGE, QUICK_SET_UP, simulatedProxmox } from "./stacks";

const PER_CLUSTER = 500;

async function costsOf(bench: Bench, count: number) {
  const places = [];
  for (let made = 0; made < count; made += PER_CLUSTER) places.push(await simulatedProxmox(bench, { keepRequests: 0 }));
  const program = `
    const { ClonedVm, proxmox } = require("pulumi-steadyvm");
    const hypervisors = [${places.map(({ hypervisor }) => hypervisor).join()}];
    const args = ${JSON.stringify({ cores: 1, memory: "128MiB", ...places[0]!.vm })};
    for (let i = 0; i < ${count}; i++)
      new ClonedVm("vm" + i, { hypervisor: hypervisors[Math.floor(i / ${PER_CLUSTER})], ...args });`;
  const [stack, engine] = [await createStack(bench, { program }), await bareEngine(bench, count)];
  await stack.up(QUICK_SET_UP);
  await engine.up(QUICK_SET_UP);

  // One run gives both figures, since each takes minutes.
  return bench.medians(async () => {
    let memory = 0;
    const ours = await time(async () => (memory = await peakMemory(stack, NO_CHANGE)));
    return { ours, memory, bare: await time(() => engine.run(NO_CHANGE)) };
  });
}

export async function largest(bench: Bench): Promise<void> {
  const [small, large] = [await costsOf(bench, 1000), await costsOf(bench, 10_000)];
  printRatio("Preview of 10,000 on 20 clusters, against the bare engine", large.ours, large.bare, 1.5);

  const [from, to] = [small, large].map(({ ours, bare }) => ours - bare) as [number, number];
  const longer = `${duration(from)} to ${duration(to)}: ${(to / from).toFixed(1)}x`;
  print("From 1,000 to 10,000, the time beyond the bare engine's", longer, "10x at most", to <= 10 * from);
  const larger = `${small.memory} to ${large.memory} MB: ${(large.memory / small.memory).toFixed(1)}x`;
  print("From 1,000 to 10,000, the provider's memory", larger, "10x at most", large.memory <= 10 * small.memory);
}
