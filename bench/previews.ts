// A preview with no change, of a large fleet.
import assert from "node:assert/strict";
import path from "node:path";
import { systemClock } from "../provider/time";
import { createPool, lab } from "../test/lab/libvirt";
import { startProxy } from "../test/sites/libvirt-proxy";
import { createStack, type Stack } from "../test/support/stack";
import { realGuests, removeDomains } from "./lab";
import { type Bench, peakMemory, print, printRatio, time } from "./measure";
import { bareEngine, fleet, type Place, simulatedHypercore, simulatedProxmox } from "./stacks";

const PREVIEW = ["preview", "--expect-no-changes"];
const LOGIN = /\/access\/ticket$|\/login$|^open$/;
/** Only for making the fleets: the engine would write the whole state after each resource. */
const QUICK_SET_UP = { env: { PULUMI_SKIP_CHECKPOINTS: "true", PULUMI_EXPERIMENTAL: "true" } };

interface Contender {
  name: string;
  stack: Stack;
  /** The names of all requests so far. */
  requests: () => string[];
  env?: NodeJS.ProcessEnv;
  prepare?: () => void;
}

async function deployed(bench: Bench, place: Place, size: number, args?: object): Promise<Stack> {
  const stack = await createStack(bench, { program: fleet(place, size, args) });
  await stack.up(QUICK_SET_UP);
  return stack;
}

async function simulated(bench: Bench, size: number, platform: "Proxmox" | "HyperCore"): Promise<Contender[]> {
  const { sim, ...place } = await { Proxmox: simulatedProxmox, HyperCore: simulatedHypercore }[platform](bench);
  const stack = await deployed(bench, place, size);
  return [0, 50].map((latency) => ({
    name: `${platform} at ${latency} ms`,
    stack,
    requests: () => sim.requests.map((request) => request.path),
    prepare: () => (sim.faults.latency = latency),
  }));
}

/** Its VMs are off, since a thousand guests wouldn't fit. A proxy counts requests, in a run that isn't timed. */
async function real(bench: Bench, size: number): Promise<Contender> {
  const place = { ...realGuests(await createPool()), hypervisor: "libvirt()" };
  const socket = path.join(lab.dir, `proxy-${size}`);
  const proxy = await startProxy(socket, systemClock);
  bench.after(() => proxy.close());
  return {
    name: "libvirt",
    stack: await deployed(bench, place, size, {
      power: "stopped",
      waitFor: undefined,
      cloudInit: undefined,
      guest: undefined,
    }),
    requests: () => proxy.calls().map(({ label }) => label),
    env: { LIBVIRT_DEFAULT_URI: `qemu:///system?socket=${socket}` },
  };
}

export async function previews(bench: Bench): Promise<void> {
  for (const size of bench.sizes) {
    const engine = await bareEngine(bench, size);
    await engine.up(QUICK_SET_UP);
    const contenders = (
      await Promise.all([real(bench, size), simulated(bench, size, "Proxmox"), simulated(bench, size, "HyperCore")])
    ).flat();
    const figures = await bench.medians(async () => {
      const round: Record<string, number> = { bare: await time(() => engine.run(PREVIEW)) };
      for (const { name, stack, prepare } of contenders) {
        prepare?.();
        round[name] = await time(() => stack.run(PREVIEW));
      }
      return round;
    });

    for (const { name, stack, requests, env, prepare } of contenders) {
      printRatio(`Preview of ${size} on ${name}, against the bare engine`, figures[name]!, figures.bare!, 1.5);
      prepare?.();
      const before = requests().length;
      const memory = await peakMemory(stack, PREVIEW, env);
      const made = requests().slice(before);
      assert.ok(made.length > 0, "the preview did not look at the hypervisor");
      const logins = made.filter((request) => LOGIN.test(request)).length;
      const result = `${(made.length / size).toFixed(2)} requests a VM, ${logins} login, ${memory} MB`;
      print("", result, "3 requests a VM, 1 login", made.length <= 3 * size && logins <= 1);
    }
    await removeDomains();
  }
}
