// Plays the engine's part against the real host code, in process. It is for the many cases that would take the real
// engine seconds each; what the engine itself does is tested through test/support/stack.ts.
import assert from "node:assert/strict";
import { PLATFORMS } from "../../provider/drivers";
import type { Driver } from "../../provider/drivers/contract";
import type { Platform } from "../../provider/drivers/platform";
import { providersFor } from "../../provider/host/providers";
import { findOne } from "../../provider/operations/common";
import type { KilledCreate } from "../../provider/operations/engine";
import { type Brief, payDebt } from "../../provider/operations/guardian";
import { planRestore } from "../../provider/operations/restore";
import { Session } from "../../provider/operations/session";
import type { Forecast } from "../../provider/plan/forecast/forecast";
import { randomId } from "../../provider/record/digest";
import type { KindName } from "../../provider/record/loader";
import { type Hidden, HIDDEN_KEY } from "../../provider/schema/hidden";
import { UNKNOWN } from "../../provider/schema/parse";
import { type Clock, systemClock } from "../../provider/time";

type Values = Record<string, any>;
type Providers = ReturnType<typeof providersFor>;

/** Stands for another resource, or for one of its outputs, among a resource's arguments. */
export class Handle {
  constructor(
    readonly name: string,
    readonly output?: string,
  ) {}

  get(output: string) {
    return new Handle(this.name, output);
  }
}

interface Declared {
  kind: KindName;
  args: Values;
  options: Partial<Hidden>;
}

export interface Stored {
  kind: KindName;
  id: string;
  inputs: Values;
  outputs: Values;
  failed?: boolean;
}

export interface ProgramOptions {
  clock?: Clock;
  env?: Record<string, string>;
  stack?: string;
  /** Lets a test watch or disturb each driver. */
  wrap?: (driver: Driver) => Driver;
  /** Default: the real ones. */
  platforms?: readonly Platform[];
}

export class Run {
  /** As "update web". */
  readonly changes: string[] = [];
  readonly errors: string[] = [];
  readonly said: string[] = [];
  /** The same messages, by the name of the resource that each is about. */
  readonly saidOf: Record<string, string[]> = {};
  /** What travels with the messages, for `steadyvm report`. */
  readonly forecasts: { name: string; forecast: Forecast }[] = [];
  readonly progress: string[] = [];
  /** Once false, the engine is dead: it stores nothing more, and begins nothing. */
  alive = true;
  /** What the guardian has been told, by UUID. */
  readonly watched = new Map<string, Brief>();
  /** Resolves when the guardian has ended. */
  guardian: Promise<unknown> = Promise.resolve();
  session?: Session;
  /** Once true, the host is dead too: it never wakes from a wait, and calls no driver again. */
  killed = false;
  killedOutright = false;
  private onKill = () => {};
  readonly death = new Promise<void>((resolve) => (this.onKill = resolve));

  /** Ends every process of ours, unless the guardian is spared. */
  kill({ spareGuardian = false } = {}) {
    if (this.killed) return;
    this.alive = false;
    this.killed = true;
    this.killedOutright = !spareGuardian;
    if (!spareGuardian) this.watched.clear();
    this.onKill();
  }

  /** A signal to the CLI and the host. The host ends at once, unless it owes a VM power. */
  cancel() {
    this.alive = false;
    this.session!.cancel();
    if (!this.session!.owesPower) this.kill({ spareGuardian: true });
  }

  get messages() {
    return this.said.join("\n");
  }

  get error() {
    return this.errors.join("\n");
  }
}

const CREDENTIALS = [
  "hypervisor.password",
  "hypervisor.token",
  "cloudInit.password",
  "cloudInit.userData",
  "smb.password",
];

/** The engine hands a provider its secrets unwrapped. */
const unwrapped = (outputs: Values): Values =>
  Object.fromEntries(
    Object.entries(outputs).map(([key, value]) => [
      key,
      value?.["4dabf18193072939515e22adb298388d"] ? value.value : value,
    ]),
  );

/** Once the run is killed, no promise that one of the object's methods returns ever settles. */
function mortal<T extends object>(target: T, run: Run): T {
  const forever = new Promise(() => {});
  const guard = (method: (...args: unknown[]) => unknown) =>
    function (...args: unknown[]) {
      const result = run.killed ? forever : method.apply(target, args);
      return result instanceof Promise ? result.finally(() => run.killed && forever) : result;
    };
  return new Proxy({} as T, {
    get: (_, key) => (typeof (target as any)[key] === "function" ? guard((target as any)[key]) : (target as any)[key]),
  });
}

export class Program {
  readonly declared = new Map<string, Declared>();
  state = new Map<string, Stored>();
  /** Replaced resources that are still to be deleted. */
  condemned: Stored[] = [];
  current = new Run();
  /** As the engine does, it notes each create before it begins, and keeps the note if it never hears the end. */
  readonly pendingCreates = new Set<KilledCreate>();

  constructor(readonly options: ProgramOptions = {}) {}

  vm = (name: string, args: Values, options = {}) => this.declare("clonedVm", name, args, options);
  image = (name: string, args: Values, options = {}) => this.declare("diskImport", name, args, options);
  power = (name: string, args: Values, options = {}) => this.declare("powerState", name, args, options);
  token = (name: string, args: Values, options = {}) => this.declare("apiToken", name, args, options);
  network = (name: string, args: Values, options = {}) => this.declare("network", name, args, options);
  pool = (name: string, args: Values, options = {}) => this.declare("pool", name, args, options);

  private declare(kind: KindName, name: string, args: Values, options: Partial<Hidden>) {
    this.declared.set(name, { kind, args, options });
    return new Handle(name);
  }

  handle(name: string) {
    return new Handle(name);
  }

  edit(name: string, args: Values) {
    const declared = this.declared.get(name)!;
    this.declared.set(name, { ...declared, args: { ...declared.args, ...args } });
    return this;
  }

  remove(name: string) {
    this.declared.delete(name);
    return this;
  }

  outputs(name: string): Values {
    return this.state.get(name)!.outputs;
  }

  preview(options?: RunOptions) {
    return this.run(options, (providers, run) => this.deploy(providers, run, true));
  }

  up(options?: RunOptions) {
    return this.run(options, (providers, run) => this.deploy(providers, run, false));
  }

  /** Expects a preview to fail, and gives its errors. */
  async refusal() {
    return (await this.preview({ expectFailure: true })).error;
  }

  async assertSettled() {
    const { changes, messages } = await this.preview();
    assert.deepEqual(changes, [], messages);
  }

  refresh(options?: RunOptions) {
    return this.run(options, async (providers) => {
      for (const [name, stored] of this.state) {
        const { props } = await providers[stored.kind].read(stored.id, stored.outputs);
        if (props) this.state.set(name, { ...stored, outputs: unwrapped(props) });
        else this.state.delete(name);
      }
    });
  }

  /** As `steadyvm restore --yes` does. What it would have asked about is in `said`. */
  restore(hypervisor: object, name: string, snapshot: string, options?: RunOptions) {
    return this.run(options, async (_providers, run) => {
      const session = run.session!;
      const { spec } = session.schemas.clonedVm.parse(JSON.parse(JSON.stringify({ hypervisor })));
      const { driver } = await session.hypervisor(spec!.hypervisor);
      const planned = await planRestore(driver, await findOne(driver.vms, "--vm", name), snapshot);
      run.said.push(...planned.warnings);
      await planned.run({ clock: session.clock, reporter: { progress() {}, warn: (text) => run.said.push(text) } });
    });
  }

  urnOf(name: string) {
    return `urn:pulumi:${this.options.stack ?? "test"}::project::pulumi-nodejs:dynamic/steadyvm:Resource::${name}`;
  }

  destroy(options?: RunOptions) {
    this.declared.clear();
    return this.up(options);
  }

  private async run(options: RunOptions = {}, work: (providers: Providers, run: Run) => Promise<void>) {
    const run = (this.current = new Run());
    const engine = {
      log: async (urn: string, severity: string, text: string, forecast?: Forecast) => {
        if (forecast) run.forecasts.push({ name: urn.split("::").at(-1)!, forecast });
        if (severity === "progress") return void run.progress.push(text);
        if (!text) return;
        run.said.push(text);
        (run.saidOf[urn.split("::").at(-1)!] ??= []).push(text);
      },
      isAlive: async () => run.alive,
      vmIds: async () => [...this.state.values()].flatMap(({ outputs }) => outputs.vmId ?? []),
      killedCreates: async () => {
        const ids = [...this.state.values(), ...this.condemned].map(({ id }) => id);
        return [...this.pendingCreates].filter(({ claim }) => !ids.some((id) => id.includes(claim)));
      },
    };
    const guardian = {
      watch: async (uuid: string, brief: Brief) => {
        if (!run.killed) run.watched.set(uuid, structuredClone(brief));
      },
      release: (uuid: string) => {
        if (!run.killed) run.watched.delete(uuid);
      },
    };
    const time = this.options.clock ?? systemClock;
    // Reading the time is no wait, so it works for what is left of a killed run too.
    const clock: Clock = Object.create(mortal(time, run), { now: { value: () => time.now() } });
    const wrap = (opened: Driver): Driver => {
      const driver = this.options.wrap?.(opened) ?? opened;
      const { vms, images, tokens } = driver;
      return mortal(
        Object.create(driver, {
          vms: { value: mortal(vms, run) },
          images: { value: mortal(images, run) },
          tokens: { value: tokens && mortal(tokens, run) },
        }),
        run,
      );
    };
    const { platforms = PLATFORMS } = this.options;
    const env = { ...this.options.env, ...options.env };
    const session = (run.session = new Session({ engine, clock, env, platforms, wrap, guardian }));
    const done = work(
      providersFor(() => session),
      run,
    ).catch((error) => run.errors.push(error.message));
    await Promise.race([done, run.death]);
    const afterwards = { clock: this.options.clock ?? systemClock, env, platforms, wrap: this.options.wrap };
    const takeOver = (brief: Brief) => afterwards.clock.sleep(50).then(() => payDebt(afterwards, brief));
    run.guardian = Promise.all([...run.watched.values()].map(takeOver));
    if (run.killed) run.errors.push("killed");
    else await Promise.race([session.close(), run.death]);
    if (options.expectFailure !== "maybe")
      assert.equal(run.errors.length > 0, Boolean(options.expectFailure), run.error || "it should have failed");
    return run;
  }

  private async deploy(providers: Providers, run: Run, dry: boolean) {
    const done = new Map<string, Promise<{ id: string; outputs?: Values }>>();
    let diffs: Promise<unknown> = Promise.resolve();
    const inTurn = <T>(work: () => Promise<T>) => (diffs = diffs.then(work, work)) as Promise<T>;

    const resolve = async (value: any): Promise<any> => {
      if (value instanceof Handle) {
        const { id, outputs } = await done.get(value.name)!;
        // These two give their name from their id, which stays known through an update.
        if (["network", "pool"].includes(this.declared.get(value.name)!.kind)) return id.split("/")[2] ?? UNKNOWN;
        if (value.output) return outputs ? outputs[value.output] : UNKNOWN;
        return { [this.declared.get(value.name)!.kind === "diskImport" ? "image" : "vm"]: id };
      }
      if (Array.isArray(value)) return Promise.all(value.map(resolve));
      if (typeof value !== "object" || !value) return value;
      return Object.fromEntries(
        await Promise.all(Object.entries(value).map(async ([key, each]) => [key, await resolve(each)])),
      );
    };

    const step = async (name: string, { kind, args, options }: Declared) => {
      const provider = providers[kind];
      await resolve(args.restartOn);
      const varying = { claim: dry ? UNKNOWN : randomId(), readySince: (this.options.clock ?? systemClock).now() };
      const typed = JSON.parse(
        JSON.stringify({ ...(await resolve(args)), [HIDDEN_KEY]: { ...this.hidden(name, args, options), ...varying } }),
      );
      let inputs = typed;
      const old = this.state.get(name);
      const check = async (olds: Values) => {
        const { failures, inputs: checked } = await provider.check(olds, typed);
        inputs = checked;
        if (failures.length > 0) throw new Error(failures.map(({ reason }) => reason).join("\n"));
      };
      const diff = await inTurn(async () => {
        await check(old?.inputs ?? {});
        const result = old && (await provider.diff(old.id, old.outputs, inputs));
        if (result?.replaces) await check({});
        return result;
      });
      if (old && !diff?.changes && !old.failed) return old;

      const op = !old ? "create" : diff?.replaces ? "replace" : "update";
      run.changes.push(`${op} ${name}`);
      if (dry || !run.alive) return { id: op === "update" ? old!.id : UNKNOWN };
      if (diff?.replaces && diff.deleteBeforeReplace) await this.delete(providers, run, old!);

      const store = (stored: Omit<Stored, "kind">) => {
        if (!run.alive) throw new Error("the engine is dead");
        if (op === "replace" && !diff?.deleteBeforeReplace) this.condemned.push(old!);
        return this.state.set(name, { kind, ...stored, outputs: unwrapped(stored.outputs) }).get(name)!;
      };
      const pending = { ...inputs[HIDDEN_KEY], inputs };
      if (op !== "update") this.pendingCreates.add(pending);
      try {
        const result =
          op === "update"
            ? { ...(await provider.update(old!.id, old!.outputs, inputs)), id: old!.id }
            : await provider.create(inputs);
        return store({ id: result.id, inputs, outputs: result.outs });
      } catch (error: any) {
        if (error.id)
          store({
            id: op === "update" ? old!.id : error.id,
            inputs: op === "update" ? old!.inputs : inputs,
            outputs: error.properties,
            failed: true,
          });
        throw error;
      } finally {
        if (run.alive) this.pendingCreates.delete(pending);
      }
    };

    // Each begins a tick later, so that it may refer to one that is declared after it.
    for (const [name, declared] of this.declared)
      done.set(
        name,
        Promise.resolve().then(() => step(name, declared)),
      );
    const failures = (await Promise.allSettled(done.values())).flatMap((each) =>
      each.status === "rejected" ? [each.reason.message] : [],
    );
    run.errors.push(...new Set(failures));
    if (failures.length > 0) return;

    for (const [name, stored] of [...this.state].reverse().filter(([each]) => !this.declared.has(each))) {
      run.changes.push(`delete ${name}`);
      if (!dry) await this.delete(providers, run, stored);
    }
    for (const stored of dry ? [] : this.condemned.toReversed()) await this.delete(providers, run, stored);
  }

  private async delete(providers: Providers, run: Run, stored: Stored) {
    if (run.alive) await providers[stored.kind].delete(stored.id, stored.outputs);
    if (!run.alive) throw new Error("the engine is dead");
    this.condemned = this.condemned.filter((each) => each !== stored);
    this.state = new Map([...this.state].filter(([, each]) => each !== stored));
  }

  private hidden(name: string, args: Values, options: Partial<Hidden>): Partial<Hidden> {
    const members = [...this.declared.values()].filter(
      (each) => each.args.restartGroup?.name === args.restartGroup?.name,
    );
    return {
      urn: this.urnOf(name),
      stack: `organization/project/${this.options.stack ?? "test"}`,
      sourceUrn: args.source instanceof Handle && !args.source.output ? this.urnOf(args.source.name) : undefined,
      fleetSize: this.declared.size,
      groupSize: args.restartGroup ? members.length : 0,
      ...options,
      secrets: [...CREDENTIALS, ...(options.secrets ?? [])],
    };
  }
}

interface RunOptions {
  expectFailure?: boolean | "maybe";
  env?: Record<string, string>;
}
