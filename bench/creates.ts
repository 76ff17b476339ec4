// Fifty new VMs on the Proxmox simulator, with realistic task times.
import assert from "node:assert/strict";
import { Agent } from "node:https";
import { setTimeout as sleep } from "node:timers/promises";
import axios from "axios";
import pLimit from "p-limit";
import type { ProxmoxSimulator } from "../provider/testing";
import { createStack } from "../test/support/stack";
import { type Bench, printRatio, time } from "./measure";
import { bareEngine, fleet, simulatedProxmox } from "./stacks";

const COUNT = 50;
const PARALLEL = 8;
const OTHERS = 2000;

/** Three writes a VM: clone, configure, start. It knows which ids are free, and checks nothing. */
async function byHand(sim: ProxmoxSimulator): Promise<void> {
  const api = axios.create({
    baseURL: `${sim.url}/api2/json/nodes/${sim.node}`,
    headers: { Authorization: `PVEAPIToken=${sim.addToken()}` },
    httpsAgent: new Agent({ ca: sim.ca, keepAlive: true }),
    proxy: false,
  });
  async function task(path: string, params: object): Promise<void> {
    const status = `/tasks/${encodeURIComponent((await api.post(path, params)).data.data)}/status`;
    while ((await api.get(status)).data.data.status !== "stopped") await sleep(50);
  }
  await pLimit(PARALLEL).map(Array.from({ length: COUNT }).keys(), async (index) => {
    const newid = 100 + index;
    await task(`/qemu/${sim.templateId}/clone`, { newid, name: `vm${index}` });
    await api.put(`/qemu/${newid}/config`, { cores: 2, memory: 128, onboot: 1, net0: `virtio,bridge=${sim.network}` });
    await task(`/qemu/${newid}/status/start`, {});
  });
}

export async function creates(bench: Bench): Promise<void> {
  const options = { args: [`--parallel=${PARALLEL}`] };
  const { ours, baseline, crowded } = await bench.medians(async () => {
    const start = () => simulatedProxmox(bench, { pace: "realistic" });
    const [first, second, third] = [await start(), await start(), await start()];
    for (let index = 0; index < OTHERS; index++) third.sim.addVm({ name: `other${index}` });
    const amongOthers = await createStack(bench, { program: fleet(third, COUNT, { cores: 2 }) });
    const stack = await createStack(bench, { program: fleet(first, COUNT, { cores: 2 }) });
    const engine = await bareEngine(bench, COUNT);
    const round = {
      ours: await time(() => stack.up(options)),
      baseline: (await time(() => byHand(second.sim))) + (await time(() => engine.up(options))),
      crowded: await time(() => amongOthers.up(options)),
    };
    for (const { sim } of [first, second, third])
      assert.equal(sim.vms().filter((vm) => vm.running?.cores === "2").length, COUNT);
    return round;
  });
  printRatio("50 creates, against a script plus the bare engine", ours, baseline, 1.25);
  printRatio(`50 creates among ${OTHERS} VMs, against an empty cluster`, crowded, ours, 1.2);
}
