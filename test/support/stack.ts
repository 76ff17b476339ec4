// A throwaway Pulumi project on the real CLI. Its programs load this checkout's dist/ as "pulumi-steadyvm".
import { cpSync, existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { stringify } from "yaml";
import { linkPackage } from "../../tools/link";
import { repoDir } from "../../tools/paths";
import { pulumiEnv } from "../../tools/pulumi";
import { guardiansIn, type Result, type Running, signalIfAlive, start } from "./process";

export interface StackOptions {
  /** Source text: CommonJS JavaScript, which starts faster, unless `typescript` is set. */
  program?: string;
  typescript?: boolean;
  /** A folder to copy instead, such as "examples/fleet". */
  example?: string;
  /** @default "test" */
  name?: string;
  /** Ignored for a folder that has its own Pulumi.yaml. @default "project" */
  project?: string;
  /** Another stack's `backend`, to share its state. */
  backend?: string;
  /** The project's folder, which is then not removed afterwards. */
  dir?: string;
  config?: Record<string, unknown>;
  secrets?: Record<string, string>;
  /** For every command. */
  env?: NodeJS.ProcessEnv;
}

export interface RunOptions {
  args?: string[];
  env?: NodeJS.ProcessEnv;
  /** The command must fail: it throws if it succeeds. */
  expectFailure?: boolean;
}

/** Inputs and outputs, in whatever shape the program gave them. */
type Values = Record<string, any>;

export interface ResourceState {
  urn: string;
  type: string;
  id?: string;
  inputs?: Values;
  outputs?: Values;
  initErrors?: string[];
}

export interface Preview extends Result {
  steps: { op: string; urn: string; oldState?: ResourceState; newState?: ResourceState }[];
  diagnostics: { urn?: string; message: string; severity: string }[];
  changeSummary: Record<string, number>;
  /** The steps that do something, as "update web". Empty when the stack is up to date. */
  changes: string[];
  /** The text of all diagnostics. */
  messages: string;
}

export class Stack {
  private readonly started: Running[] = [];

  constructor(
    readonly name: string,
    readonly dir: string,
    readonly env: NodeJS.ProcessEnv,
    private readonly programFile: string,
  ) {}

  get backend(): string {
    return this.env.PULUMI_BACKEND_URL!;
  }

  /** Replaces the program, or writes another file of the project. */
  write(source: string, file = this.programFile): void {
    writeFileSync(path.join(this.dir, file), source);
  }

  /** Sets config values. Anything but a string is stored as JSON, which `getObject` and `getNumber` read. */
  async config(values: Record<string, unknown>, { secret = false } = {}): Promise<void> {
    const pairs = Object.entries(values).flatMap(([key, value]) => {
      const pair = `${key}=${typeof value === "string" ? value : JSON.stringify(value)}`;
      return [secret ? "--secret" : "--plaintext", pair];
    });
    await this.run(["config", "set-all", ...pairs]);
  }

  /** Skips the preview, unless `preview` is set. */
  up(options: RunOptions & { preview?: boolean } = {}): Promise<Result> {
    return this.run(["up", "--yes", `--skip-preview=${!options.preview}`], options);
  }

  async preview(options?: RunOptions): Promise<Preview> {
    const result = await this.run(["preview", "--json"], options);
    const { steps = [], diagnostics = [], changeSummary = {} }: Partial<Preview> = JSON.parse(result.stdout);
    const changes = steps
      .filter(({ op, urn }) => op !== "same" && !urn.includes("::pulumi:pulumi:Stack::"))
      .map(({ op, urn }) => `${op} ${urn.split("::").at(-1)}`);
    const messages = diagnostics.map(({ message }) => message).join("\n");
    return { ...result, steps, diagnostics, changeSummary, changes, messages };
  }

  refresh(options?: RunOptions): Promise<Result> {
    return this.run(["refresh", "--yes", "--skip-preview"], options);
  }

  destroy(options?: RunOptions): Promise<Result> {
    return this.run(["destroy", "--yes", "--skip-preview"], options);
  }

  /** The state as stored, with its secrets still encrypted. */
  async exportState(options?: RunOptions) {
    const { stdout } = await this.run(["stack", "export"], options);
    const { resources = [], pending_operations: pending = [] } = JSON.parse(stdout).deployment;
    return { text: stdout, resources: resources as ResourceState[], pending: pending as Values[] };
  }

  async outputs(options?: RunOptions): Promise<Values> {
    return JSON.parse((await this.run(["stack", "output", "--json", "--show-secrets"], options)).stdout);
  }

  /** Any other command, such as `run(["cancel", "--yes"])`. */
  async run(args: string[], options: RunOptions = {}): Promise<Result> {
    const result = await this.spawn(args, options).done;
    const failed = result.code !== 0;
    if (failed !== Boolean(options.expectFailure)) {
      throw new Error(`pulumi ${args.join(" ")} ${failed ? "failed" : "should have failed"}:\n${result.text}`);
    }
    return result;
  }

  /** Starts a command without waiting for it, so that a test can interrupt or kill it. */
  spawn(args = ["up", "--yes", "--skip-preview"], options: RunOptions = {}): Running {
    const all = [...args, "--stack", this.name, "--non-interactive", "--color=never", ...(options.args ?? [])];
    const running = start("pulumi", all, { cwd: this.dir, env: { ...this.env, ...options.env } });
    this.started.push(running);
    return running;
  }

  killCommands(): void {
    for (const running of this.started) running.killTree();
    for (const guardian of guardiansIn(this.dir)) signalIfAlive(guardian, "SIGKILL");
  }
}

/**
 * Makes a project and a stack, and removes their files after the test; it does not destroy the resources.
 * To share one stack between the tests of a file, pass `{ after }` from node:test in place of `t`.
 */
export async function createStack(t: { after(cleanUp: () => void): void }, options: StackOptions = {}): Promise<Stack> {
  const scratch = mkdtempSync(path.join(tmpdir(), "steadyvm-stack-"));
  const dir = options.dir ?? path.join(scratch, "project");
  const env = { ...pulumiEnv(path.join(scratch, "state")), ...options.env };
  if (options.backend) env.PULUMI_BACKEND_URL = options.backend;

  mkdirSync(dir, { recursive: true });
  if (options.example) {
    const filter = (file: string) => path.basename(file) !== "node_modules";
    cpSync(path.resolve(repoDir, options.example), dir, { recursive: true, filter });
  }
  linkPackage(dir);

  const typescript = options.typescript ?? existsSync(path.join(dir, "index.ts"));
  const stack = new Stack(options.name ?? "test", dir, env, typescript ? "index.ts" : "index.js");
  t.after(() => {
    stack.killCommands();
    rmSync(scratch, { recursive: true, force: true, maxRetries: 3 });
  });

  if (!existsSync(path.join(dir, "Pulumi.yaml"))) {
    const runtime = { name: "nodejs", options: { typescript } };
    stack.write(stringify({ name: options.project ?? "project", runtime }), "Pulumi.yaml");
  }
  if (!existsSync(path.join(dir, "package.json"))) stack.write("{}", "package.json");
  if (options.program !== undefined) stack.write(options.program);
  await stack.run(["stack", "select", "--create"]);
  if (options.config) await stack.config(options.config);
  if (options.secrets) await stack.config(options.secrets, { secret: true });
  return stack;
}
