// One face for all three platforms, so that the contract suite and the fault sweep are written once.
// Whatever a site reads or does "by hand" goes past the code under test.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import type { Platform } from "../../provider/drivers/platform";
import type { Clock } from "../../provider/time";
import { tinyQcow2 } from "../images/fixtures";

export const MIB = 2 ** 20;
export const GIB = 2 ** 30;

export interface Hardware {
  cores: number;
  memory: number;
  macs: string[];
  /** The boot disk first. `id` changes whenever the data is lost. */
  disks: { id: string; size: number }[];
}

export interface VmFacts extends Hardware {
  id: string;
  power: "running" | "stopped" | "other";
  /** What the next start would use. The hardware above is the guest's own, while it runs. */
  stored: Hardware;
  description: string;
  /** Their names, where the site can list them. */
  snapshots?: string[];
  /** Missing where only the API can be read. */
  starts?: number;
}

export interface Inventory {
  vms: number;
  volumes: number;
  tokens: number;
}

export interface Call {
  /** The same in every run of one operation. */
  label: string;
  writes: boolean;
}

export type Blow = "refuse" | "lose reply" | "hang" | "fail task" | "expire login";

/** What fails for as long as an outage lasts. */
export const OUTAGES = ["no answer", "refused writes", "failing logins", "failing starts"] as const;
export type Outage = (typeof OUTAGES)[number];

export interface Strike {
  /** Which calls count towards `nth`. */
  label: string | ((call: Call) => boolean);
  nth: number;
  blow?: Blow;
  before?: () => unknown;
  after?: () => unknown;
}

export const aimsAt = ({ label }: Pick<Strike, "label">, call: Call) =>
  typeof label === "string" ? label === call.label : label(call);

export interface Site {
  platform: "proxmox" | "libvirt" | "hypercore";
  /** Default: the real ones. */
  platforms?: Platform[];
  clock: Clock;
  hypervisor: Record<string, unknown>;
  /** What an image, a VM and a NIC need here, and the arguments of a token where there are any. */
  args: { image: object; vm: object; nic: object; token?: object };
  /** A VM to clone that is there from the start, which is quicker than importing an image. */
  template?: string;
  /** Throws if two VMs have the name. */
  facts(name: string): Promise<VmFacts | undefined>;
  inventory(): Promise<Inventory>;
  /** Resolves once nothing is under way. */
  settle(): Promise<unknown>;
  byHand: {
    /** A running VM with one CPU, one disk and one NIC. */
    make(name: string): Promise<unknown>;
    attachDisk(name: string): Promise<unknown>;
  } & Record<"stop" | "start" | "lock" | "edit" | "delete", (name: string) => Promise<unknown>>;
  /** Every call so far. */
  calls(): Call[];
  /** Returns whether it has struck, and lifts it. */
  strike(strike: Strike): () => boolean;
  /** It lasts for so many milliseconds of the site's clock. The result ends it early. */
  beginOutage(outage: Outage, lasting: number): () => void;
  /** Answers nothing until the result is called. */
  freeze(): () => void;
  close(): Promise<void>;
}

const imageDir = mkdtempSync(path.join(tmpdir(), "steadyvm-images-"));
process.on("exit", () => rmSync(imageDir, { recursive: true, force: true }));

/** Two different images, which never boot. */
export const [IMAGE, OTHER_IMAGE] = ["first", "second"].map((name) => {
  const file = path.join(imageDir, `${name}.qcow2`);
  writeFileSync(file, tinyQcow2(name, 64 * MIB));
  return file;
});
