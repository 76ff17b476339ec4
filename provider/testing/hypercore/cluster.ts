import { randomUUID } from "node:crypto";
import type { HypercoreBehaviour, HypercoreTimings } from "./behaviour";
import { Refusal, required } from "./failures";
import type { ClusterNode, Guest, Hardware, Image, Iso, Share, Vm } from "./model";
import { Tasks } from "./tasks";
import type { Timeline } from "./timeline";

const VERSION_ORDER = new Intl.Collator("en", { numeric: true });

/** Everything that the cluster holds, except its users. */
export class Cluster {
  uuid: string = randomUUID();
  readonly tasks: Tasks;
  readonly nodes: ClusterNode[] = [];
  readonly vms = new Map<string, Vm>();
  /** Deleted VMs, kept for their history. */
  readonly deletedVms = new Map<string, Vm>();
  readonly images = new Map<string, Image>();
  readonly isos = new Map<string, Iso>();
  readonly schedules: { uuid: string; name: string }[] = [];
  readonly shares: Share[] = [];
  /** What every guest does, unless its VM says otherwise. */
  readonly guests: Guest = {};
  /** Each gives a reason if the VM is not to start. */
  readonly startObstacles = new Set<(vm: Vm) => string | undefined>();
  /** By MAC address. */
  readonly leases = new Map<string, string>();
  macsIssued = 0;

  constructor(
    readonly name: string,
    readonly timeline: Timeline,
    readonly behaviour: HypercoreBehaviour,
    readonly timings: HypercoreTimings,
  ) {
    this.tasks = new Tasks(timeline, behaviour, timings);
  }

  isAtLeast(version: string): boolean {
    return VERSION_ORDER.compare(this.behaviour.version, version) >= 0;
  }

  isListed(vm: Vm): boolean {
    return !vm.unfinished || this.behaviour.newVmAppears === "at-once";
  }

  listedVms(): Vm[] {
    return [...this.vms.values()].filter((vm) => this.isListed(vm));
  }

  /** The VM that a write names. */
  vm(uuid = ""): Vm {
    const vm = this.vms.get(uuid);
    return required(vm && this.isListed(vm) ? vm : undefined);
  }
}

/** Makes a change that the guest sees at once. */
export function changeLive(vm: Vm, change: (hardware: Hardware) => void): void {
  change(vm.stored);
  if (vm.run) change(vm.run.hardware);
}

export function needOff(vm: Vm, what: string, whileRunning: "stored" | "refused" = "refused"): void {
  if (vm.run && whileRunning === "refused")
    throw new Refusal(`Unable to ${what} while VM '%@' is running`, [vm.stored.name]);
}

/** Copies the named fields that `from` has. */
export function copyGiven<T, K extends keyof T>(to: T, from: { [P in K]?: T[P] }, fields: K[]): void {
  for (const field of fields) {
    const value = from[field];
    if (value !== undefined) to[field] = structuredClone(value);
  }
}

/** Whether `wanted` gives any of the named fields another value. Sending back what is there is no change. */
export function differs<T, K extends keyof T>(current: T, wanted: { [P in K]?: T[P] }, fields: K[]): boolean {
  return fields.some((field) => wanted[field] !== undefined && String(wanted[field]) !== String(current[field]));
}
