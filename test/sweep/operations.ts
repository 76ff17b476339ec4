// The kinds of operation that the sweep breaks, each from a settled start.
import { declareWeb } from "../contract/setting";
import { MIB, OTHER_IMAGE, type Site, type VmFacts } from "../sites/site";
import type { Program } from "../support/program";

export interface Operation {
  /** What the first, clean `up` declares. Default: an image, and a running VM called "web". */
  begin?(program: Program, site: Site): unknown;
  change(program: Program, site: Site, declared: Program["declared"]): unknown;
  /** The VM to watch, if not "web". */
  watches?: string;
  /** What the VM has afterwards, where that differs from before. `null`: it is gone. */
  expect?: Partial<Pick<VmFacts, "cores" | "memory" | "power" | "description">> | null;
  /** The starts that it takes when nothing goes wrong. */
  starts: number;
  fails?: boolean;
  /** Whether taking it out of the program before Pulumi has heard of it can undo it. */
  revertible: boolean;
  needsTokens?: boolean;
  needsImage?: boolean;
  needsHeadroom?: boolean;
  /** It takes a snapshot, and deletes an older one. */
  snapshots?: boolean;
  /** It is no `up`, but a restore to this snapshot. */
  restores?: string;
}

const restore = (name: string) => (program: Program, _site: Site, declared: Program["declared"]) =>
  program.declared.set(name, declared.get(name)!);

async function reimageOnce(program: Program, { hypervisor, args }: Site) {
  const next = program.image("next", { hypervisor, path: OTHER_IMAGE, ...args.image });
  await program.edit("web", { snapshot: { keep: 1 } }).up();
  program.edit("web", { source: next, cores: 2 });
}

export const OPERATIONS: Record<string, Operation> = {
  create: {
    begin: (program) => program.remove("web"),
    change: (program, site, declared) => (
      restore("web")(program, site, declared),
      program.edit("web", { cloudInit: { user: "ops" } })
    ),
    expect: { power: "running", cores: 1, memory: 128 * MIB },
    starts: 1,
    revertible: false,
  },
  "live change": {
    change: (program) => program.edit("web", { description: "edited", tags: ["prod"] }),
    expect: { description: "edited" },
    starts: 0,
    revertible: true,
  },
  restart: {
    change: (program) => program.edit("web", { cores: 2 }),
    expect: { cores: 2 },
    starts: 1,
    revertible: true,
  },
  "live resize": {
    needsHeadroom: true,
    begin: (program) => program.edit("web", { memory: "1GiB", maxCores: 4, maxMemory: "4GiB" }),
    change: (program) => program.edit("web", { cores: 2, memory: "1536MiB" }),
    expect: { cores: 2, memory: 1536 * MIB },
    starts: 0,
    // Taking it back is a restart.
    revertible: false,
  },
  "several changes": {
    change: (program, { args }) =>
      program.edit("web", {
        cores: 2,
        memory: "192MiB",
        nics: [args.nic, args.nic],
        disks: { data: { size: "2GiB" }, logs: { size: "1GiB" } },
      }),
    expect: { cores: 2, memory: 192 * MIB },
    starts: 1,
    revertible: true,
  },
  rollback: {
    change: (program) => program.edit("web", { cores: 2, memory: "9000GiB" }),
    starts: 1,
    fails: true,
    revertible: true,
  },
  reimage: {
    needsImage: true,
    begin: (program, { hypervisor, args }) => program.image("next", { hypervisor, path: OTHER_IMAGE, ...args.image }),
    change: (program) => program.edit("web", { source: program.handle("next") }),
    starts: 1,
    revertible: true,
  },
  "reimage with a snapshot": {
    needsImage: true,
    snapshots: true,
    begin: reimageOnce,
    change: (program) => program.edit("web", { source: program.handle("base") }),
    starts: 1,
    revertible: true,
  },
  restore: {
    needsImage: true,
    restores: "steadyvm-1",
    begin: reimageOnce,
    change: (program) => program.edit("web", { source: program.handle("base"), cores: 1 }),
    starts: 1,
    revertible: false,
  },
  adopt: {
    begin: (program, site) => (program.remove("web").remove("base"), site.byHand.make("old")),
    change: (program, { hypervisor, args }) => program.vm("old", { hypervisor, adopt: "old", cores: 2, ...args.vm }),
    watches: "old",
    expect: { cores: 2 },
    starts: 1,
    revertible: false,
  },
  "power off": {
    change: (program) => program.edit("web", { power: "stopped" }),
    expect: { power: "stopped" },
    starts: 0,
    revertible: true,
  },
  "power on": {
    begin: (program) => program.edit("web", { power: "stopped" }),
    change: (program) => program.edit("web", { power: "running" }),
    expect: { power: "running" },
    starts: 1,
    revertible: true,
  },
  "image import": {
    needsImage: true,
    begin: (program) => program.remove("web").remove("base"),
    change: restore("base"),
    expect: null,
    starts: 0,
    revertible: false,
  },
  "token rotation": {
    begin: (program, { hypervisor, args }) =>
      program
        .remove("web")
        .remove("base")
        .token("ci", { hypervisor, ...args.token, rotateOn: 1 }),
    change: (program) => program.edit("ci", { rotateOn: 2 }),
    expect: null,
    starts: 0,
    revertible: true,
    needsTokens: true,
  },
  delete: { change: (program) => program.remove("web"), expect: null, starts: 0, revertible: true },
};

/** Applies the operation's starting point, and declares its change. */
export async function stage(site: Site, operation: Operation) {
  const { program } = declareWeb(site);
  if (site.template && !operation.needsImage) program.remove("base").edit("web", { source: site.template });
  const whole = new Map(program.declared);
  await operation.begin?.(program, site);
  await program.up();
  const settled = new Map(program.declared);
  operation.change(program, site, whole);
  const revert = () => {
    program.declared.clear();
    for (const [name, declared] of settled) program.declared.set(name, declared);
  };
  return { program, revert };
}
