// What a history needs from a platform. All of it goes past the code under test, straight to the hypervisor.
import { createHash } from "node:crypto";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { tinyQcow2 } from "../images/fixtures";
import { GIB, MIB, type Site } from "../sites/site";

/** The VMs that a program may declare. It adopts "old", which was made by hand. */
export const VMS = ["web", "db", "old"];

/** Each kind of disk has a size of its own, so the judge can tell them apart without reading our records. */
export const SIZES = { data: 1, logs: 2, scratch: 3, stranger: 5 };
export const roleOf = (size: number) =>
  Object.entries(SIZES).find(([, gib]) => gib === Math.round(size / GIB))?.[0] ?? "boot";

export interface SeenDisk {
  /** How the world finds it again. */
  place: string;
  size: number;
  /** The number that the guest last wrote to it. */
  mark?: number;
  /** Which of `CONTENTS` it began as. */
  content?: string;
}

export interface SeenVm {
  id: string;
  running: boolean;
  starts: number;
  cores: number;
  /** What the guest has, or would have at its next start. */
  disks: SeenDisk[];
  /** The volumes that it refers to, seeds included. */
  volumes: string[];
  /** Why it would not start, or would read the wrong bytes. */
  damage: string[];
  /** What no program here declares, and so must stay as it is. */
  undeclared?: string;
}

/** Something that the neighbour made. It works for as long as its `state` stays the same. */
export interface Thing {
  state: string;
  needs: string[];
  /** The VM that it is a part of, and may be deleted with. */
  partOf?: string;
  /** An external snapshot's overlay may be deleted with its VM. If it stays, it has to stay whole. */
  isOverlay?: boolean;
}

export interface View {
  vms: Record<string, SeenVm | undefined>;
  things: Record<string, Thing | undefined>;
  /** Every VM, volume, seed and image on the hypervisor. */
  inventory: string[];
}

/** `pick` chooses among an act's variants. An act throws where the platform refuses it, or there is nothing to act on. */
export type Act = (vm: string, pick: number) => unknown;

export interface World {
  site: Site;
  /** Another storage than the usual one, where there are any. */
  otherStorage?: string;
  /** A NIC on a bridge that doesn't exist. */
  mistypedNic?: object;
  /** Further arguments, each with the values that an edit chooses from. A dot leads into a block. */
  extras: Record<string, unknown[]>;
  /** Makes "old": running, with a boot disk, and `data` and `logs` in slots 1 and 2. */
  makeOld(): unknown;
  look(): View;
  write(vm: string, marks: [SeenDisk, number][]): unknown;
  /** The neighbour saves each VM's definition and notes, to restore them some day. */
  backUp(): void;
  acts: Record<string, Act>;
  /** Leaves only so many bytes free, until the result is called. */
  fill?(free: number): () => void;
  /** Makes a guest take so many milliseconds to shut down, until the result is called. */
  slowDown?(vm: string, shutdownTime: number): () => void;
  /** Runs a command that a message has advised. */
  follow?(command: string): unknown;
  /** Really reverts to each snapshot and starts each copy. It throws if one fails. */
  tryThings(): unknown;
  /** Removes all that the neighbour made, and those of the `orphans` that no VM uses. */
  tidy(orphans: Set<string>): unknown;
  close(): Promise<void>;
}

export function choose<T>(among: readonly T[], pick: number): T {
  if (among.length === 0) throw new Error("there is nothing to choose");
  return among[pick % among.length];
}

const folder = mkdtempSync(path.join(tmpdir(), "steadyvm-contents-"));
process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
mkdirSync(path.join(folder, "mirror"));

/** x86 code that stops the CPU for good. A guest that runs into anything else keeps a whole core busy. */
const HALT = "\xfa\xf4\xeb\xfd";

/** Images that boot no further than that. Each is in two places. */
export const CONTENTS = Object.fromEntries(
  ["A", "B", "C"].map((name) => {
    const bytes = tinyQcow2(`image ${name}`, 64 * MIB);
    // The disk's data is the last of the file's six clusters.
    const bootSector = bytes.subarray((bytes.length / 6) * 5);
    bootSector.write(`${HALT}image ${name}`, "latin1");
    bootSector.writeUInt16BE(0x55aa, 510);
    const paths = [folder, path.join(folder, "mirror")].map((place) => path.join(place, `${name}.qcow2`));
    for (const file of paths) writeFileSync(file, bytes);
    return [name, { paths, sha256: createHash("sha256").update(bytes).digest("hex") }];
  }),
);

/** A simulator's disk holds one line of text: what it began as, and then the guest's mark. */
export const marked = (text: string, mark: number) => `${text.split("#")[0]}#${mark}`;
export const readMarked = (text: string): Pick<SeenDisk, "mark" | "content"> => ({
  mark: Number(text.split("#")[1]) || undefined,
  content: Object.keys(CONTENTS).find((name) => text.includes(CONTENTS[name].sha256)),
});
