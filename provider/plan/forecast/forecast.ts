// What a preview tells about one resource. The terminal's text and the report's rows are both made from it.
import { z } from "zod";
import { HAZARD_KINDS, type HazardKind } from "../steps";

const reason = z.object({
  /** The argument that it comes from. */
  path: z.string(),
  /** For people, as in "cores 2 -> 4". It holds no secret. */
  detail: z.string(),
  /** The hypervisor has changed, and the program has not. */
  drift: z.boolean().optional(),
  /** The value isn't known yet, so this is the worst case. */
  unknown: z.boolean().optional(),
});

const hazard = reason.extend({
  kind: z.enum(HAZARD_KINDS),
  /** For a restart: the cause is a setting that the guest takes only at a cold start. */
  coldStart: z.boolean().optional(),
  /** For an erasure: the disk's size in bytes, and the snapshots that have it. */
  size: z.number().optional(),
  snapshots: z.array(z.string()).optional(),
  /** For an erasure: whether a snapshot has the disk afterwards. */
  kept: z.boolean().optional(),
  /** For a disk that is detached by now: the key that it had, where that is known. */
  disk: z.string().optional(),
});

export const forecastSchema = z.object({
  hazards: z.array(hazard).optional(),
  /** What changes at no cost of its own. */
  changes: z.array(reason).optional(),
  /** What waits for a later restart. */
  waiting: z.array(reason).optional(),
  ends: z.enum(["running", "stopped"]).optional(),
  /** The name of the snapshot that is taken first. */
  snapshot: z.string().optional(),
  /** For the report alone: a new VM in a few words, and the edits to the program that touch no VM. */
  makes: z.string().optional(),
  edits: z.array(z.string()).optional(),
  /** Whole sentences. */
  notes: z.array(z.string()).optional(),
  /** The VM is gone already, so its replacement erases nothing. */
  gone: z.boolean().optional(),
  /** Why the hypervisor could not be asked. */
  unchecked: z.string().optional(),
  /** It was made from state alone. */
  offline: z.boolean().optional(),
});

export type Reason = z.output<typeof reason>;
export type Hazard = z.output<typeof hazard>;
export type Forecast = z.output<typeof forecastSchema>;

/** What takes approval. Only the engine decides on a deletion, so no forecast has one. */
export type Cost = Omit<Hazard, "kind"> & { kind: HazardKind | "delete" };

export const DELETION: Cost = { kind: "delete", path: "", detail: "it is gone from the program, or is replaced" };

/** `detail` is marked as drift if it is. */
export function because(path: string, detail: string, drift = false): Reason {
  return drift ? { path, detail: `${detail} (drift)`, drift } : { path, detail };
}

/** `rest` ends the sentence, as in "may change". */
export function notKnownYet(path: string, rest?: string): Reason {
  return { path, detail: [path, "(not known yet)", rest].filter(Boolean).join(" "), unknown: true };
}

export function withHazard(kind: HazardKind, cause: Reason, rest: Forecast = {}): Forecast {
  return { ...rest, hazards: [{ kind, ...cause }, ...(rest.hazards ?? [])] };
}

/** The engine may ask twice about one resource, as it does for a replacement. */
export function merged(all: Forecast[]): Forecast {
  const once = <T>(items: T[]): T[] => [...new Map(items.map((item) => [JSON.stringify(item), item])).values()];
  return {
    ...(Object.assign({}, ...all) as Forecast),
    hazards: once(all.flatMap(({ hazards = [] }) => hazards)),
    changes: once(all.flatMap(({ changes = [] }) => changes)),
    waiting: once(all.flatMap(({ waiting = [] }) => waiting)),
    notes: once(all.flatMap(({ notes = [] }) => notes)),
  };
}
