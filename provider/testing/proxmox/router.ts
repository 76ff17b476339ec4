import type { Caller } from "./access";
import type { Cluster, ForkOptions } from "./cluster";
import type { FileContent } from "./content";
import { badParameters } from "./errors";
import { required, TEXT, VMID, type Schema, type Values } from "./schema";
import type { Task } from "./tasks";

/** One authenticated request. */
export interface Call {
  cluster: Cluster;
  caller: Caller;
  /** The node in the path, or else the one that was dialled. */
  node: string;
  vmid: number;
  /** From the path, the query and the body, as text. */
  params: Values;
  /** As they arrived, for arrays and for replies that echo their input. */
  raw: Record<string, unknown>;
  upload?: FileContent;
  /** Fields to send beside `data`. */
  envelope: Record<string, unknown>;
  fork: (type: string, id: string | number, work: (task: Task) => unknown, abandon?: ForkOptions["abandon"]) => Task;
}

export interface Route {
  /** Such as `GET /nodes/{node}/qemu`. */
  on: string;
  params?: Schema;
  /** 8.4 has no such route. */
  since9?: boolean;
  /** Runs before the parameters are validated, and before anything is looked up. */
  allow?: (call: Call) => void;
  /** Returns the reply's `data`. A task stands for its UPID. */
  handle: (call: Call) => unknown;
}

export interface Match {
  route: Route;
  schema: Schema;
  fromPath: Values;
}

export const QEMU = "/nodes/{node}/qemu/{vmid}";

const PLACEHOLDERS: Schema = { vmid: VMID, tokenid: { pattern: /^[A-Za-z][-\w.]+$/ } };

/** Any one of the privileges, on a path that may name parameters as `{name}`. */
export function needs(path: string, ...privileges: string[]): (call: Call) => void {
  return ({ caller, params }) =>
    caller.need(
      path.replace(/{(\w+)}/g, (_, name: string) => params[name] ?? ""),
      ...privileges,
    );
}

export const onVm = (...privileges: string[]): ((call: Call) => void) => needs("/vms/{vmid}", ...privileges);

export function rootOnly({ caller, params }: Call, ...options: string[]): void {
  const used = options.find((option) => (params[option] ?? "0") !== "0");
  if (used && !caller.isRoot) badParameters({ [used]: "Only root may use this option." });
}

export function createRouter(routes: Route[]): (method: string, path: string) => Match | undefined {
  const compiled = routes.map((route) => {
    const names = [...route.on.matchAll(/{(\w+)}/g)].map(([, name = ""]) => name);
    const schema = {
      ...Object.fromEntries(names.map((name) => [name, required(PLACEHOLDERS[name] ?? TEXT)])),
      ...route.params,
    };
    // A volume id has slashes of its own.
    const source = route.on.replace(/{(\w+)}/g, (_, name) => `(?<${name}>${name === "volume" ? ".+" : "[^/\\s]+"})`);
    return { route, schema, pattern: new RegExp(`^${source}/*$`) };
  });
  return (method, path) => {
    for (const { route, schema, pattern } of compiled) {
      const found = pattern.exec(`${method} ${path}`);
      if (found) return { route, schema, fromPath: { ...found.groups } };
    }
    return undefined;
  };
}
