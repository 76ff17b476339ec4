import { randomUUID } from "node:crypto";
import type { Driver, ImageDriver, NewVm, StoredImage, VmDriver, VmRules } from "../../provider/drivers/contract";
import {
  type Change,
  type Disk,
  diskAddress,
  isAttachmentChange,
  type Leftover,
  LIVE,
  nameOf,
  never,
  type ObservedVm,
  OFFLINE,
  STAGED,
  type VmConfig,
} from "../../provider/drivers/model";
import { SteadyError } from "../../provider/errors";

const HOST_MEMORY = 64 * 2 ** 30;

export class World {
  readonly vms = new Map<string, ObservedVm>();
  readonly images = new Map<string, StoredImage>();
  /** Sizes by name. */
  readonly volumes = new Map<string, number>();
  readonly starts = new Map<string, number>();
  /** The verbs that have written, in order. */
  readonly writes: string[] = [];

  start(vm: ObservedVm) {
    if (Number(vm.stored.settings.memory) > HOST_MEMORY) throw new SteadyError("refused", "Toy is out of memory.");
    Object.assign(vm, { power: "running", running: structuredClone(vm.stored) });
    this.starts.set(vm.uuid, (this.starts.get(vm.uuid) ?? 0) + 1);
  }

  stop(vm: ObservedVm) {
    Object.assign(vm, { power: "stopped", running: undefined });
  }

  /** Makes the disk's volume, unless it is there. */
  allocate(disk: Disk, volume = disk.volume!): Disk {
    if (!this.volumes.has(volume)) this.volumes.set(volume, disk.size);
    return { ...disk, id: volume, volume, size: this.volumes.get(volume)! };
  }
}

export const rules: VmRules = {
  macPrefix: "02:70:79",
  initialSettings: {},
  seedsAtCreation: false,
  classify(change) {
    if (change.kind === "setting") return ["cores", "memory", "bootOrder"].includes(change.key) ? STAGED : LIVE;
    if (isAttachmentChange(change)) return never("is more than a toy has");
    return change.kind === "grow" ? LIVE : OFFLINE;
  },
  placeDisk(key, { size, settings, bus = "virtio", slot }, vm, taken) {
    const free = Math.max(-1, ...taken.map((disk) => disk.slot)) + 1;
    return { volume: `${vm.uuid}-${key}`, bus, slot: slot ?? free, size, settings };
  },
  placeAttachment: ({ kind }) => kind,
  isoName: ({ name }) => name,
};

function draft({ name, record, source, settings }: NewVm, uuid = "draft"): ObservedVm {
  const boot = source && {
    id: `${uuid}-0`,
    volume: `${uuid}-0`,
    bus: "virtio",
    slot: 0,
    size: source.size,
    settings: {},
  };
  const { cores, memory } = settings;
  const stored = { settings: { name, cores, memory, description: "", tags: [] }, disks: boot ? [boot] : [], nics: [] };
  return { uuid, vmId: uuid, power: "stopped", record, stored };
}

function write(world: World, vm: ObservedVm, config: VmConfig, change: Change) {
  const put = (disk: Disk) => {
    const others = config.disks.filter((each) => diskAddress(each) !== diskAddress(disk));
    config.disks = [...others, disk].sort((one, other) => one.slot - other.slot);
  };
  switch (change.kind) {
    case "setting":
      return void (config.settings[change.key] = change.to);
    case "nic": {
      const others = config.nics.filter(({ slot }) => slot !== change.from?.slot);
      return void (config.nics = [...others, ...(change.to ? [change.to] : [])].sort(
        (one, other) => one.slot - other.slot,
      ));
    }
    case "disk":
      config.disks = config.disks.filter(({ id }) => id !== change.from?.id);
      return change.to && put(world.allocate(change.to));
    case "grow":
      world.volumes.set(change.disk.volume!, change.to);
      return put(world.allocate(change.disk));
    case "reimage":
      return put(
        world.allocate({ ...change.swap.disk!, size: change.source.size }, `${vm.uuid}-${change.swap.generation}`),
      );
    case "reseed":
      return void (config.seed = change.seed.instanceId);
    case "restore":
      return change.swap.disk ? put(change.swap.disk) : void (config.seed = change.swap.previous);
  }
}

function volumesOf(vm: ObservedVm, leftover: Leftover): (string | undefined)[] {
  if ("disk" in leftover) return [leftover.disk.volume];
  const { part, previous, generation } = leftover.swap;
  return part === "boot" ? [previous, `${vm.uuid}-${generation}`] : [];
}

function vmDriver(world: World): VmDriver {
  const edit = async (verb: string, { uuid }: ObservedVm, change: (vm: ObservedVm) => unknown) => {
    world.writes.push(verb);
    change(world.vms.get(uuid)!);
  };
  const observe = async ({ uuid }: { uuid: string }) => structuredClone(world.vms.get(uuid));
  return {
    ...rules,
    declarable: async (vm) => ({ vm, remarks: [] }),
    observe,
    find: async (name) => structuredClone([...world.vms.values()].filter((vm) => [nameOf(vm), vm.uuid].includes(name))),
    list: async () => [...world.vms.keys()].map((uuid) => ({ vmId: uuid, look: () => observe({ uuid }) })),
    async resolveSource(query) {
      if (!("image" in query)) throw new SteadyError("refused", "Toy clones only images.");
      return query.image;
    },
    draft: async (request) => draft(request),
    validate: async () => [],
    async create(request, unfinished) {
      world.writes.push("create");
      const vm = unfinished ?? draft(request, randomUUID());
      for (const disk of vm.stored.disks) world.allocate(disk);
      world.vms.set(vm.uuid, structuredClone(vm));
      return vm;
    },
    writeRecord: (seen, record) => edit("record", seen, (vm) => (vm.record = record)),
    apply: (seen, changes, when) =>
      edit("apply", seen, (vm) => {
        for (const change of changes) {
          write(world, vm, vm.stored, change);
          if (vm.running && (when === "now" || change.kind === "grow")) write(world, vm, vm.running, change);
        }
      }),
    erase: (seen, leftovers) =>
      edit("erase", seen, (vm) => {
        for (const volume of leftovers.flatMap((leftover) => volumesOf(vm, leftover)))
          if (!vm.stored.disks.some((disk) => disk.volume === volume)) world.volumes.delete(volume!);
      }),
    start: (seen) => edit("start", seen, (vm) => world.start(vm)),
    resume: (seen) => edit("resume", seen, (vm) => (vm.power = "running")),
    requestShutdown: (seen) => edit("shutdown", seen, (vm) => world.stop(vm)),
    forceOff: (seen) => edit("forceOff", seen, (vm) => world.stop(vm)),
    addresses: async () => ({}),
    validateDestroy: async () => undefined,
    destroy: (seen, ours) =>
      edit("destroy", seen, (vm) => {
        for (const { volume } of ours) world.volumes.delete(volume!);
        world.vms.delete(vm.uuid);
      }),
  };
}

/** Every clone is a full copy, so nothing depends on an image. */
async function noIsos(): Promise<never> {
  throw new SteadyError("refused", "Toy has no CD drives.");
}

function imageDriver({ images, writes }: World): ImageDriver {
  return {
    asTemplates: false,
    validate: async () => [],
    find: async ({ name }) => [...images.values()].find((image) => image.name === name),
    observe: async (id) => images.get(id),
    async import({ name, record, from }, unfinished) {
      if (!("content" in from)) throw new SteadyError("refused", "Toy reads no share.");
      const image = {
        id: unfinished?.id ?? randomUUID(),
        name,
        record,
        size: (await from.content.probe()).virtualSize,
      };
      writes.push("import");
      images.set(image.id, image);
      return image;
    },
    writeRecord: async (image, record) => void images.set(image.id, { ...image, record }),
    delete: async ({ id }) => void images.delete(id),
  };
}

export function openToy(world: World): Driver {
  return {
    label: "Toy",
    identity: async () => "toy",
    vms: vmDriver(world),
    images: imageDriver(world),
    isos: { choosePlace: noIsos, find: noIsos, import: noIsos, usersOf: noIsos, delete: noIsos },
    inventory: { nodes: async () => [], storages: async () => [], networks: async () => [] },
    survey: async () => ({ version: "Toy 1", lacks: {}, offers: {} }),
    close: async () => {},
  };
}
