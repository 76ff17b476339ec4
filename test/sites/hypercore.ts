import { hypercore } from "../../provider";
import {
  type HypercoreOptions,
  type HypercoreSimulator,
  type HypercoreVm,
  startHypercore,
} from "../../provider/testing";
import { VirtualClock } from "../support/clock";
import { interception } from "./simulated";
import type { Hardware, Site } from "./site";

function hardwareOf({ numVCPU, mem, nics, disks }: NonNullable<HypercoreVm["running"]>): Hardware {
  const data = disks
    .filter(({ type }) => type.endsWith("_DISK"))
    .sort((a, b) => Number(b.bootable) - Number(a.bootable) || a.slot - b.slot);
  return {
    cores: numVCPU,
    memory: mem,
    macs: nics.map(({ macAddress }) => macAddress.toLowerCase()),
    disks: data.map(({ content, capacity }) => ({ id: content, size: capacity })),
  };
}

export async function hypercoreSite(
  preset: "lenient" | "strict",
  clock: Site["clock"] = new VirtualClock(),
  options: HypercoreOptions = {},
): Promise<Site & { sim: HypercoreSimulator }> {
  const sim = await startHypercore({ ...options, preset, clock });
  const named = (name: string) => sim.vms().filter((vm) => vm.name === name);
  const act = (action: (vm: HypercoreVm) => unknown) => async (name: string) => named(name).forEach(action);
  const { url, username, password, fingerprint } = sim;
  // One preset for each way to log in, so that the sweep also meets expired sessions.
  const auth = preset === "strict" ? "session" : undefined;
  return {
    platform: "hypercore",
    sim,
    clock,
    hypervisor: hypercore({ url, username, password, auth, tls: { fingerprint } }) as never,
    args: { image: {}, vm: {}, nic: { vlan: 0 }, token: { permissions: [{ role: "Read" }] } },
    template: sim.template,
    async facts(name) {
      if (named(name).length === 0) return undefined;
      const vm = sim.vm(name);
      return {
        ...hardwareOf(vm.running ?? vm.stored),
        id: vm.uuid,
        power: vm.state === "RUNNING" ? "running" : vm.state === "SHUTOFF" ? "stopped" : "other",
        stored: hardwareOf(vm.stored),
        description: vm.stored.description.replace(/<!--.*-->/, "").trim(),
        snapshots: vm.snapshots.map(({ label }) => label),
        starts: vm.boots,
      };
    },
    async inventory() {
      const held = sim.vms().flatMap((vm) => [...hardwareOf(vm.stored).disks, ...vm.snapshots]);
      return {
        vms: sim.vms().length,
        volumes: held.length + sim.images().length + sim.isos().length,
        tokens: sim.users().length,
      };
    },
    // Its timeline catches up whenever it is read.
    settle: () => clock.sleep(5000),
    byHand: {
      make: async (name) => void sim.addVm({ name, running: true }),
      attachDisk: act((vm) => vm.attachDisk({ slot: 9 })),
      stop: act((vm) => vm.running && vm.stop()),
      start: act((vm) => !vm.running && vm.stored.numVCPU > 0 && vm.stored.mem < 2 ** 40 && vm.start()),
      // The API can't show an edit that a running guest hasn't got, so this one is of the kind that it can.
      edit: act((vm) => vm.edit(vm.running ? { tags: "by-hand" } : { numVCPU: 3 })),
      delete: act((vm) => vm.delete()),
      lock: act((vm) => vm.running && vm.suspend()),
    },
    ...interception(sim, clock),
    close: () => sim.close(),
  };
}
