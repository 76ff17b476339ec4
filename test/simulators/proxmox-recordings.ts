import { readdirSync, readFileSync } from "node:fs";
import path from "node:path";
import { repoDir } from "../../tools/paths";
import { sharedDir } from "../support/needs";
import { scenes } from "./proxmox-scenes";

/** One exchange with a real Proxmox VE, or, without a request, something that was done by hand on the node. */
export interface Step {
  scenario: string;
  n: number;
  /** Seconds since the scenario began. */
  at: number;
  note?: string;
  request?: {
    method: string;
    path: string;
    auth: string;
    params?: any;
    encoding?: string;
    special?: string;
    granted?: string[];
  };
  response?: {
    status: number;
    reason: string;
    body?: any;
    bodyText?: string;
    dataKeysFilteredTo?: string;
    dataRowsFilteredTo?: string;
  };
  task?: { exitstatus: string; awaitedAfterStep?: number };
}

export const fixturePath = (version: string) => path.join(repoDir, `test/fixtures/proxmox/recorded-${version}.jsonl`);

export function recordedSteps(version: string): Step[] {
  return readFileSync(fixturePath(version), "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}

/** The fixture's text: the recordings that have a scene, a step to a line, without headers, durations, task logs and the web UI's `cap`. */
export function compactRecordings(version: string): string {
  const root = path.join(sharedDir, "reference/proxmox/recorded");
  const directories = (version === "9.2" ? ["", "9.2-only"] : [version]).map((name) => path.join(root, name));
  const slim = (key: string, value: unknown) =>
    ["headers", "seconds", "log", "cap"].includes(key) ? undefined : value;
  const files = directories.flatMap((directory) =>
    readdirSync(directory)
      .filter((name) => /^\d\d-/.test(name) && name.slice(0, 2) in scenes)
      .sort()
      .map((name) => path.join(directory, name)),
  );
  const steps = files.flatMap((file) => {
    const recording = JSON.parse(readFileSync(file, "utf8"), slim);
    return recording.steps.map(({ n, at, note, request, response, task }: Step) => ({
      scenario: path.basename(file).slice(0, 2),
      n,
      at,
      note: request ? undefined : note,
      request,
      response,
      task: task && { exitstatus: task.exitstatus, awaitedAfterStep: task.awaitedAfterStep },
    }));
  });
  return steps.map((step) => `${JSON.stringify(step)}\n`).join("");
}

const ID =
  /UPID:\w+(?::[\dA-F]{8}){3}|\b[\da-f]{40}\b|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|bc:24:11(?::[\da-f]{2}){3}|fe80::[\da-f:]+/gi;
const NOISE = /creation-qemu=[\d.]+,ctime=\d+|tmp_dwnl\.\d+|\$5\$\w+\$[-\w]+/g;
/** Times, process ids and measurements, which must be there but may be any number. */
const MEASURED =
  /^(pid|pstart|starttime|endtime|ctime|snaptime|uptime|cpu|mem|disk|netin|netout|used|avail|used_fraction|total|[rt]x-\w+)$/;
const SECRET = /^(ticket|CSRFPreventionToken|ssl_fingerprint)$/;
/** Not simulated: the web UI's capabilities, and a running VM's pressure and traffic counters. */
const ABSENT = /^(cap|nics|pressure\w+)$/;

/** Proxmox gives keys, rows and some lists in random order. */
function tidy(value: any, key = "", parent: any = {}): any {
  const masked = (item: unknown) => JSON.stringify(item).replace(ID, "");
  if (Array.isArray(value)) return value.map((item) => tidy(item)).sort((a, b) => masked(a).localeCompare(masked(b)));
  if (value && typeof value === "object") {
    const names = Object.keys(value).filter((name) => !ABSENT.test(name));
    return Object.fromEntries(names.sort().map((name) => [name, tidy(value[name], name, value)]));
  }
  const isHostFigure = parent.type === "node" && /^max(mem|disk)$/.test(key);
  if (typeof value === "number" && (MEASURED.test(key) || isHostFigure)) return "a number";
  if (typeof value !== "string") return value;
  if (SECRET.test(key) || (key === "value" && parent["full-tokenid"])) return "a secret";
  return key === "content" || key === "privs" ? value.split(",").sort().join(",") : value.replace(NOISE, "…");
}

/**
 * Numbers the digests, UUIDs, MACs and task ids on one side in the order in which they first appear. The two sides then
 * agree only if an id changes, and stays the same, at the same steps.
 */
export class Numbering {
  readonly seen: string[] = [];

  comparable(value: unknown): unknown {
    const number = (id: string) => `#${this.seen.includes(id) ? this.seen.indexOf(id) : this.seen.push(id) - 1}`;
    return JSON.parse(JSON.stringify(tidy(value)).replace(ID, number));
  }

  /** Swaps this side's ids for the other's. */
  translate<T>(value: T, other: Numbering): T {
    return JSON.parse(JSON.stringify(value).replace(ID, (id) => other.seen[this.seen.indexOf(id)] ?? id));
  }
}
