import { createHash, randomBytes } from "node:crypto";
import { deflateRawSync, inflateRawSync } from "node:zlib";
import type { Disk, Leftover, Nic, ObservedVm, Swap, Value } from "../drivers/model";
import { SteadyError } from "../errors";

/** What a VM or an image says about itself, so that any machine can finish a killed run. It holds no secret. */
export interface OwnerRecord {
  /** A digest of the resource's URN. */
  owner: string;
  /** Random, and also in the Pulumi id. Whoever holds another claim may neither change nor delete the VM. */
  claim: string;
  /** The first claim. MACs and digests derive from it, so that they survive a fresh claim. */
  salt: string;
  /** The UUID that this was written for. Missing only while the platform hasn't told us yet. */
  vm?: string;
  /** "failed" is unfinished too, but some stack has it in its state, so no `create` may resume it. */
  creation: "unfinished" | "failed" | "finished";
  adopted?: true;
  /** Its deletion has begun, so a disk that is missing was erased by us. */
  deleting?: true;
  /** The last run that acted on the VM. */
  run?: string;
  /** `key` is how the program names the source, `id` what that turned out to be. */
  source?: { key: string; id: string };
  /** A digest of what the guest was seeded with. */
  seed?: string;
  /** Counts swaps. */
  generation: number;
  /** The disks that have a key, written before they are made. */
  disks: Record<string, DiskPlace>;
  /** The ids of all the disks that it had when it became ours. */
  inherited?: string[];
  /** The MACs of the NICs that we added, by declared slot. */
  nics: Record<string, string>;
  /** The tags that we added, in lower case. */
  tags: string[];
  managesPower: boolean;
  /** A digest that the members of one restart group share, on those that are meant to run. */
  group?: string;
  flight?: Flight;
  /** What a finished flight left to erase. */
  trash?: Leftover[];
}

export type DiskPlace = Pick<Disk, "id" | "volume" | "bus" | "slot"> & { source?: string };

/** A change under way, with all that it takes to undo it. */
export interface Flight {
  /** The power from before. Only a VM that was running is rolled back. */
  power: "running" | "stopped";
  /** The values from before, `null` for unset. */
  settings: Record<string, Value | null>;
  nics: Record<string, Before<Nic>>;
  disks: Record<string, Before<Disk>>;
  /** The keys of the disks that are erased if they end up detached: new ones, and those in `deleteDisks`. */
  loose: string[];
  swaps: OpenSwap[];
  /** A guest that was asked to shut down may still obey, so until then it doesn't count as running. */
  stoppingUntil?: number;
  /** It has been or will be started, and hasn't been seen ready since. */
  awaitsReady?: true;
}

export interface Before<Device> {
  /** `null` for a device that the flight adds. */
  was: Device | null;
  /** The fields that the flight edits. */
  fields: string[];
}

export interface OpenSwap extends Swap {
  /** Tells whether a later run still wants this very swap. */
  target: string;
  done?: true;
}

const FORMAT = 1;

export function digest(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 16);
}

export function randomId(): string {
  return randomBytes(8).toString("hex");
}

export function newRecord(owner: string, claim: string = randomId()): OwnerRecord {
  const empty = { generation: 0, disks: {}, nics: {}, tags: [], managesPower: false };
  return { owner, claim, salt: claim, creation: "unfinished", ...empty };
}

export function newFlight(power: Flight["power"]): Flight {
  return { power, settings: {}, nics: {}, disks: {}, loose: [], swaps: [] };
}

/** Deflated, because some platforms keep it in a description of a few KiB. */
export function encodeRecord(record: OwnerRecord): string {
  return `${FORMAT}.${deflateRawSync(JSON.stringify(record)).toString("base64url")}`;
}

/** A record that someone has mangled counts as none. */
export function decodeRecord(text: string | undefined): OwnerRecord | undefined {
  const [, format, body = ""] = /^(\d+)\.(.+)$/.exec(text ?? "") ?? [];
  if (Number(format) > FORMAT) {
    throw new SteadyError("refused", "Its record was written by a newer pulumi-steadyvm. Upgrade the package.");
  }
  try {
    const json = inflateRawSync(Buffer.from(body, "base64url"), { maxOutputLength: 1 << 20 });
    const record = JSON.parse(json.toString()) as OwnerRecord;
    return record.claim && record.disks ? record : undefined;
  } catch {
    return undefined;
  }
}

/** A clone inherits its source's record, which doesn't count there. */
export function recordOn(vm: ObservedVm): OwnerRecord | undefined {
  const record = decodeRecord(vm.record);
  return record?.vm === undefined || record.vm === vm.uuid ? record : undefined;
}

/** Whether the VM is one that we are still making, so that nobody relies on it yet. */
export function isNew(record: OwnerRecord): boolean {
  return record.creation !== "finished" && !record.adopted;
}
