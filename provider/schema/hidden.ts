/** What the program tells the host beside the arguments. Pulumi shows no input whose name begins with "__". */
export interface Hidden {
  urn: string;
  /** The arguments that are secrets, which the host can't tell from the rest. */
  secrets: string[];
  /** The resource that is its `source`. While that is being replaced, a preview knows no more of it than this. */
  sourceUrn?: string;
  // Pulumi passes none of these four on to a dynamic provider.
  protect?: boolean;
  ignoreChanges: string[];
  replaceOnChanges: string[];
  timeouts: { create?: string; update?: string; delete?: string };
  /** Whether it waits for other resources, which may yet make what it refers to by name. */
  waits: boolean;
  /** How many VMs and images the program declares. */
  fleetSize: number;
  /** How many members of its restart group the program declares. */
  groupSize: number;
  /** As in "organization/project/stack". */
  stack?: string;
  /** The names that it had before, from Pulumi's `aliases`. */
  aliases: string[];
  /** What a create marks its work with. It is random, so it is unknown in a preview, and `check` drops it otherwise. */
  claim?: string;
  /** When a `PowerState` had all that it waits for, its VM aside. `check` always drops it. */
  readySince?: number;
  /** When all of a `PowerState`'s arguments were known, and so the resources that they come from were done. Dropped too. */
  knownSince?: number;
}

export function nameIn(urn: string): string {
  return urn.split("::").slice(3).join("::");
}

/** As in "project/stack". */
export function stackIn(urn: string): string {
  const [stack = "", project = ""] = urn.replace("urn:pulumi:", "").split("::");
  return `${project}/${stack}`;
}

export const HIDDEN_KEY = "__steadyvm";

/** The one output that is always a secret: what was last applied, and what the host has to remember. */
export const APPLIED_KEY = "applied";

export function isOffline(env: Record<string, string | undefined>): boolean {
  return /^(1|true|yes|on)$/i.test(env.STEADYVM_OFFLINE?.trim() ?? "");
}

export function hiddenIn(inputs: Record<string, unknown>): Hidden {
  const none = { urn: "", secrets: [], ignoreChanges: [], replaceOnChanges: [], timeouts: {}, aliases: [] };
  return { ...none, waits: false, fleetSize: 0, groupSize: 0, ...(inputs[HIDDEN_KEY] as Partial<Hidden>) };
}

export function argumentsIn(inputs: Record<string, unknown>): Record<string, unknown> {
  return Object.fromEntries(Object.entries(inputs).filter(([key]) => !key.startsWith("__")));
}
