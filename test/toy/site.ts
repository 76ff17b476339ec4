import { randomUUID } from "node:crypto";
import { PLATFORMS } from "../../provider/drivers";
import { nameOf, type VmConfig } from "../../provider/drivers/model";
import { GIB, type Hardware, type Site } from "../sites/site";
import { VirtualClock } from "../support/clock";
import { World } from "./driver";
import { toyPlatform } from "./platform";

function hardwareOf({ settings, nics, disks }: VmConfig): Hardware {
  const [cores, memory] = [Number(settings.cores), Number(settings.memory)];
  return { cores, memory, macs: nics.map(({ mac }) => mac), disks: disks.map(({ id, size }) => ({ id: id!, size })) };
}

const unavailable = () => {
  throw new Error("The toy can't do that.");
};

export async function toySite(): Promise<Site> {
  const world = new World();
  const named = (name: string) => [...world.vms.values()].find((vm) => nameOf(vm) === name);
  const disk = (slot: number) => world.allocate({ bus: "virtio", slot, size: GIB, settings: {} }, randomUUID());
  return {
    platform: "toy" as never,
    platforms: [...PLATFORMS, toyPlatform(world)],
    clock: new VirtualClock(),
    hypervisor: { platform: "toy" },
    args: { image: {}, vm: { toy: { colour: "red" } }, nic: {} },
    async facts(name) {
      const vm = named(name);
      if (!vm) return undefined;
      const { uuid: id, stored, running = stored, power } = vm;
      const about = { description: String(stored.settings.description), starts: world.starts.get(id) ?? 0 };
      return { ...hardwareOf(running), ...about, id, power: power as never, stored: hardwareOf(stored) };
    },
    inventory: async () => ({ vms: world.vms.size, volumes: world.volumes.size + world.images.size, tokens: 0 }),
    settle: async () => {},
    byHand: {
      async make(name) {
        const stored = { settings: { name, cores: 1, memory: GIB, description: "" }, disks: [disk(0)], nics: [] };
        world.vms.set(name, { uuid: name, vmId: name, power: "stopped", stored });
        world.start(named(name)!);
      },
      attachDisk: async (name) => {
        const [{ stored, running }, added] = [named(name)!, disk(9)];
        for (const config of [stored, running]) config?.disks.push(added);
      },
      stop: async (name) => world.stop(named(name)!),
      start: async (name) => world.start(named(name)!),
      async delete(name) {
        const { uuid, stored } = named(name)!;
        for (const { volume } of stored.disks) world.volumes.delete(volume!);
        world.vms.delete(uuid);
      },
      lock: unavailable,
      edit: unavailable,
    },
    calls: () => world.writes.map((label) => ({ label, writes: true })),
    strike: unavailable,
    beginOutage: unavailable,
    freeze: unavailable,
    close: async () => {},
  };
}
