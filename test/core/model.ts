// A hypervisor that is only a data structure, whose rules are drawn at random. It lets the planner be tested alone.
import type { VmRules } from "../../provider/drivers/contract";
import {
  type Change,
  type Disk,
  type Effect,
  type ObservedVm,
  pathOf,
  type VmConfig,
} from "../../provider/drivers/model";
import type { Step } from "../../provider/plan/steps";

export type When = "live" | "staged" | "offline";

export function rulesOf(whens: When[]): VmRules {
  const hash = (text: string) => [...Buffer.from(text)].reduce((sum, byte) => sum * 31 + byte, 7) >>> 0;
  return {
    macPrefix: "02:00:00",
    initialSettings: {},
    seedsAtCreation: false,
    classify: (change): Effect => ({
      when: pathOf(change) === "tags" ? "live" : whens[hash(pathOf(change).slice(-9)) % whens.length],
    }),
    placeDisk(key, wanted, _vm, taken) {
      const slot = [0, 1, 2, 3, 4, 5, 6, 7].find((free) => !taken.some((disk) => disk.slot === free))!;
      return {
        bus: "virtio",
        ...wanted,
        slot: wanted.slot ?? slot,
        volume: key,
        ...(!wanted.bus && { bus: "virtio" }),
      };
    },
  };
}

function write(config: VmConfig, change: Change) {
  const replaceDisk = (id: string | undefined, edit: (disk: Disk) => Disk) => {
    config.disks = config.disks.map((disk) => (disk.id === id ? edit(disk) : disk));
  };
  if (change.kind === "setting") config.settings[change.key] = change.to;
  else if (change.kind === "nic") {
    const others = config.nics.filter(({ mac }) => mac !== change.from?.mac && mac !== change.to?.mac);
    config.nics = [...others, ...(change.to ? [change.to] : [])];
  } else if (change.kind === "disk") {
    const { from, to } = change;
    if (from && to) replaceDisk(from.id, ({ size }) => ({ ...to, size }));
    else
      config.disks = [
        ...config.disks.filter(({ id }) => id !== (from?.id ?? to?.volume)),
        ...(to ? [{ ...to, id: to.volume }] : []),
      ];
  } else if (change.kind === "grow") replaceDisk(change.disk.id, (disk) => ({ ...disk, size: change.to }));
  else if (change.kind === "reimage") {
    const volume = `boot-${change.source.id}`;
    replaceDisk(change.swap.disk?.id, (disk) => ({ ...disk, id: volume, volume, size: change.source.size }));
  } else if (change.kind === "reseed") config.seed = change.seed.instanceId;
}

/** Carries out one step, and throws at any that a real platform would refuse. */
export function perform(vm: ObservedVm, step: Step, rules: VmRules): ObservedVm {
  const next = structuredClone(vm);
  const require = (condition: boolean) => {
    if (!condition) throw new Error(`${step.do} while ${vm.power}`);
  };
  switch (step.do) {
    case "resume":
      require(vm.power === "paused" || vm.power === "saved");
      return { ...next, power: "running" };
    case "stop":
      return { ...next, power: "stopped", running: undefined };
    case "start":
      require(vm.power === "stopped");
      return { ...next, power: "running", running: structuredClone(next.stored) };
    case "apply":
      for (const change of step.changes) {
        const up = !["stopped", "saved", "crashed"].includes(vm.power);
        const { when } = rules.classify(change, vm, step.changes);
        if (step.when === "now") require(when === "live" && up);
        if ("swap" in change) require(!up);
        write(next.stored, change);
        if (next.running && (step.when === "now" || change.kind === "grow")) write(next.running, change);
      }
      return next;
    default:
      return next;
  }
}
