// Previews of a large fleet: before it exists, with no change, and with a change to every VM.
import assert from "node:assert/strict";
import path from "node:path";
import type { LoggedRequest } from "../provider/testing";
import { systemClock } from "../provider/time";
import { createPool, lab } from "../test/lab/libvirt";
import { startProxy } from "../test/sites/libvirt-proxy";
import { createStack, type Stack } from "../test/support/stack";
import { realGuests, removeDomains } from "./lab";
import { type Bench, duration, peakMemory, print, printRatio, time } from "./measure";
import { bareEngine, fleet, NO_CHANGE, QUICK_SET_UP, simulatedHypercore, simulatedProxmox } from "./stacks";

const LOGIN = /\/access\/ticket$|\/login$|^open$/;
/** A VM of these fleets has 16 properties, and a resource of the bare engine has two. */
const FURTHER_PROPERTIES = 14;

interface Platform {
  name: string;
  program: (args?: object) => string;
  /** The names of all requests so far. */
  requests: () => string[];
  /** For the run in which requests are counted. */
  env?: NodeJS.ProcessEnv;
  setLatency?: (ms: number) => void;
}

/** What should grow no faster than the fleet, by name. */
type Costs = Record<string, { amount: number; show: (amount: number) => string }>;

async function simulated(bench: Bench, size: number, name: "Proxmox" | "HyperCore"): Promise<Platform> {
  const requests: string[] = [];
  // The simulator's own log would keep every reply.
  const options = { keepRequests: 0, onRequest: (request: LoggedRequest) => void requests.push(request.path) };
  const { sim, ...place } = await { Proxmox: simulatedProxmox, HyperCore: simulatedHypercore }[name](bench, options);
  return {
    name,
    program: (args) => fleet(place, size, args),
    requests: () => requests,
    setLatency: (ms) => (sim.faults.latency = ms),
  };
}

/** Its VMs are off, since a thousand guests wouldn't fit. A proxy counts requests, in a run that isn't timed. */
async function real(bench: Bench, size: number): Promise<Platform> {
  const place = { ...realGuests(await createPool()), hypervisor: "libvirt()" };
  const off = { power: "stopped", waitFor: undefined, cloudInit: undefined, guest: undefined };
  const socket = path.join(lab.dir, `proxy-${size}`);
  const proxy = await startProxy(socket, systemClock);
  bench.after(() => proxy.close());
  return {
    name: "libvirt",
    program: (args) => fleet(place, size, { ...off, ...args }),
    requests: () => proxy.calls().map(({ label }) => label),
    env: { LIBVIRT_DEFAULT_URI: `qemu:///system?socket=${socket}` },
  };
}

async function withNoChange(
  bench: Bench,
  size: number,
  platform: Platform,
  ours: Stack,
  engine: Stack,
): Promise<Costs> {
  const { name, requests, env, setLatency } = platform;
  const latencies = setLatency ? [50, 0] : [0];
  const figures = await bench.medians(async () => {
    const round: Record<string, number> = { bare: await time(() => engine.run(NO_CHANGE)) };
    for (const ms of latencies) {
      setLatency?.(ms);
      round[ms] = await time(() => ours.run(NO_CHANGE));
    }
    return round;
  });
  for (const ms of latencies) {
    const work = `Preview of ${size} on ${name}${setLatency ? ` at ${ms} ms` : ""}, against the bare engine`;
    printRatio(work, figures[ms]!, figures.bare!, 1.5);
  }

  const before = requests().length;
  const memory = await peakMemory(ours, NO_CHANGE, env);
  const made = requests().slice(before);
  assert.ok(made.length > 0, "the preview did not look at the hypervisor");
  const logins = made.filter((request) => LOGIN.test(request)).length;
  const result = `${(made.length / size).toFixed(2)} requests a VM, ${logins} login`;
  print("", result, "3 requests a VM, 1 login", made.length <= 3 * size && logins <= 1);
  return {
    "time with no change": { amount: figures[0]!, show: duration },
    "memory with no change": { amount: memory, show: (amount) => `${amount} MB` },
  };
}

async function costsOn(bench: Bench, size: number, platform: Platform, engine: Stack): Promise<Costs> {
  const stack = await createStack(bench);
  const previewOf = async (args?: object): Promise<Costs[string]> => {
    stack.write(platform.program(args));
    return { amount: await time(() => stack.run(["preview"])), show: duration };
  };
  const allNew = await previewOf();
  await stack.up(QUICK_SET_UP);
  return {
    ...(await withNoChange(bench, size, platform, stack, engine)),
    "time with all VMs new": allNew,
    "time with all VMs changed": await previewOf({ cores: 2 }),
  };
}

/** The SDK's own cost for each property is what no provider can go below. */
async function printFloor(bench: Bench, size: number, engine: Stack): Promise<void> {
  const wide = await bareEngine(bench, size, FURTHER_PROPERTIES);
  await wide.up(QUICK_SET_UP);
  const { floor, bare } = await bench.medians(async () => ({
    floor: await time(() => wide.run(NO_CHANGE)),
    bare: await time(() => engine.run(NO_CHANGE)),
  }));
  printRatio(`Preview of ${size} that do nothing, with as many properties as a VM`, floor, bare, 1.5);
}

export async function previews(bench: Bench): Promise<void> {
  const smaller = new Map<string, { size: number; costs: Costs }>();
  for (const size of bench.sizes) {
    const engine = await bareEngine(bench, size);
    await engine.up(QUICK_SET_UP);
    await printFloor(bench, size, engine);
    const platforms = [real(bench, size), simulated(bench, size, "Proxmox"), simulated(bench, size, "HyperCore")];
    for (const platform of await Promise.all(platforms)) {
      const costs = await costsOn(bench, size, platform, engine);
      const last = smaller.get(platform.name);
      if (last) printGrowth(`${platform.name} from ${last.size} to ${size}`, last.costs, costs, size / last.size);
      smaller.set(platform.name, { size, costs });
      await removeDomains();
    }
  }
}

function printGrowth(subject: string, from: Costs, to: Costs, atMost: number): void {
  for (const [name, { amount, show }] of Object.entries(to)) {
    const growth = amount / from[name]!.amount;
    const result = `${show(from[name]!.amount)} to ${show(amount)}: ${growth.toFixed(1)}x`;
    print(`${subject}, ${name}`, result, `${atMost}x at most`, growth <= atMost);
  }
}
