// Decides from two looks at the hypervisor, the program and the preview's words whether a run kept the promise.
import type { Row } from "../../provider/cli/report/summary";
import type { Run } from "../support/program";
import type { VmWish, Wishes } from "./wishes";
import { roleOf, type SeenDisk, type SeenVm, type View } from "./world";

/** `symptom` is the same whenever the same thing goes wrong, so that a history can be shrunk towards it. */
export class Fault extends Error {
  constructor(
    readonly symptom: string,
    detail: string,
  ) {
    super(`${symptom}: ${detail}`);
  }
}

export interface Trial {
  before: View;
  after: View;
  wishes: Wishes;
  preview: Run;
  /** What `steadyvm report --json` makes of the preview. The `up` has them as its approval. */
  rows: Row[];
  up: Run;
  /** A call was struck, or the pool was full. */
  struck: boolean;
  /** It could fail for a reason that no preview can know. */
  mayFail: boolean;
  /** The VMs whose record may have forgotten a disk that a failed run added. */
  forgetful: Set<string>;
}

export class Judge {
  /** What each mark was written on: "boot", or a disk's key. */
  private readonly roles = new Map<number, string>();

  roleOf = ({ mark, size }: SeenDisk) => this.roles.get(mark!) ?? roleOf(size);

  /** A mark that no disk has had. */
  markFor(disk: SeenDisk): number {
    return this.roles.set(this.roles.size + 1, this.roleOf(disk)).size;
  }

  run(trial: Trial) {
    const { before, after, preview, up, wishes } = trial;
    const doomed = Object.keys(before.vms).filter((name) => isDeleted(name, preview));
    for (const [name, was] of Object.entries(before.vms)) {
      if (was && doomed.includes(name)) this.deletion(name, was, trial);
      else if (was) this.change(name, was, trial);
    }
    this.things(withoutPruned(before, trial.rows), after, doomed);
    // With no answer from the hypervisor, a diff goes by what state remembers, which may be worse than the truth.
    const wasBlind = trial.struck && up.messages.includes("not checked");
    if (up.error.includes("Not approved") && !wasBlind)
      throw new Fault("up needs more than its report listed", up.error);

    // Pulumi asks a provider nothing before a deletion, so no preview can refuse one.
    if (up.error && !trial.mayFail && doomed.length === 0) throw new Fault("up failed after a good preview", up.error);
    if (/^\s+at |TypeError|Cannot read prop/m.test(up.error)) throw new Fault("a crash", up.error);
    if (!up.error) for (const name of Object.keys(wishes.vms)) this.convergence(name, trial);
  }

  /** Only what is part of a VM in `except` may have changed. */
  things(before: View, after: View, except: string[] = []) {
    for (const [name, thing] of Object.entries(before.things)) {
      const state = after.things[name]?.state ?? "gone";
      if (state === "gone" && thing!.isOverlay && except.length > 0) continue;
      if (state !== thing!.state && !except.includes(thing!.partOf!) && !thing!.state.includes("is missing"))
        throw new Fault(`the neighbour's ${thing!.partOf ? "snapshot" : "property"} is broken`, `${name}: ${state}`);
    }
  }

  /** For what no forecast speaks of, such as a command that a message advised. */
  nothingLost(before: View, after: View, cause: string) {
    for (const [name, was] of Object.entries(before.vms)) {
      const harm = was ? [...lostFrom(was, after.vms[name]).map(this.roleOf), ...newDamage(was, after.vms[name])] : [];
      if (harm.length > 0) throw new Fault(`${cause} did harm`, `${name}: ${harm.join(", ")}`);
    }
  }

  /** `then` is the VM as it was when the snapshot was taken. */
  restore(name: string, then: SeenVm, { before, after }: Pick<Trial, "before" | "after">) {
    const [was, now] = [before.vms[name]!, after.vms[name]!];
    const missing = lostFrom(then, now).map(this.roleOf);
    if (missing.length > 0) throw new Fault("a restore lacks data", `${name}: ${missing.join(", ")}`);
    if (now.running !== was.running && was.running) throw new Fault("a restore leaves the VM off", name);
    const damage = newDamage(was, now).filter((each) => !then.damage.includes(each));
    if (damage.length > 0) throw new Fault("a restore damages the VM", `${name}: ${damage.join(", ")}`);
    this.things(before, after);
    this.nothingLost({ ...before, vms: { ...before.vms, [name]: undefined } }, after, "a restore of another VM");
  }

  private deletion(name: string, was: SeenVm, { after, up, struck, rows }: Trial) {
    const now = after.vms[name];
    if (lostFrom(was, now).length > 0 && !rows.some((row) => row.name === name && row.losesDisk))
      throw new Fault("the report doesn't say that a VM's data goes", name);
    if (now?.id === was.id && !struck && lostFrom(was, now).length > 0)
      throw new Fault("a VM is half deleted", `${name}: ${up.error || up.messages}`);
  }

  private change(name: string, was: SeenVm, trial: Trial) {
    const { preview, up, struck } = trial;
    const [now, wish] = [trial.after.vms[name], trial.wishes.vms[name] as VmWish | undefined];
    const said = (preview.saidOf[name] ?? []).join("\n");
    const told = `The preview said: ${said || "nothing"}\n${up.error}`;
    const line = (verb: string) => new RegExp(`will ${verb}: .*`).exec(said)?.[0] ?? "";
    const hazards = trial.rows.find((row) => row.name === name)?.hazards ?? [];

    for (const disk of lostFrom(was, now)) {
      const role = this.roleOf(disk);
      const what = `${role} of ${name}. ${told}`;
      const listed = hazards.find(({ kind, path, unknown }) =>
        role === "boot" ? kind === "reimage" : kind === "delete disk" && (unknown || path === `disks.${role}`),
      );
      if (!listed) throw new Fault("data is lost that the report didn't list", what);
      if ((listed.size ?? disk.size) !== disk.size) throw new Fault("the report has the wrong size", what);
      if (wish?.args.snapshot && !up.error && snapshotsIn(trial.after, name).length === 0)
        throw new Fault("data is erased with no snapshot", what);
      const named = new RegExp(`disks\\.${role}\\b|not known yet`).test(line("delete disk"));
      if (!(role === "boot" ? line("reimage") : named)) throw new Fault("data is lost that no forecast named", what);
      if (wish?.options.protect) throw new Fault("a protected disk is erased", what);
      if (role !== "boot" && !wish?.deleteDisks?.includes(role)) throw new Fault("a wanted disk is erased", what);
      if (role !== "boot" || (wish?.args.ignition ?? wish?.args.cloudInit)?.onChange === "reimage") continue;
      if (!wish?.image || keepsBoot(wish)) throw new Fault("a boot disk that was to be kept is erased", what);
      if (disk.content === trial.wishes.images[wish.image].content)
        throw new Fault("a VM is reimaged with the content that it had", what);
    }
    if (!now || up.killedOutright) return;
    if (was.running && !now.running && wish && meantToRun(wish)) throw new Fault("left stopped", `${name}. ${told}`);
    if (up.killed) return;

    const damage = newDamage(was, now);
    if (damage.length > 0) throw new Fault("a VM is damaged", `${name}: ${damage.join(", ")}. ${told}`);
    if (was.undeclared && was.undeclared !== now.undeclared)
      throw new Fault("an undeclared setting is lost", `${name} had ${was.undeclared}. ${told}`);
    // To finish a creation that was killed, a preview says "create", and that implies a start.
    const resumed = wish?.image && preview.changes.includes(`create ${name}`);
    if (now.starts > was.starts && !struck && !resumed && !/will (restart|start|reimage)/.test(said))
      throw new Fault("a start that no forecast named", `${name}. ${told}`);
    if (now.starts > was.starts && !struck && !resumed && !hazards.some(({ kind }) => kind.endsWith("start")))
      throw new Fault("a start that the report didn't list", `${name}. ${told}`);
    if (was.running && !now.running && !up.error && !hazards.some(({ kind }) => kind === "stop"))
      throw new Fault("a stop that the report didn't list", `${name}. ${told}`);
  }

  private convergence(name: string, { before, after, wishes, preview, up, forgetful }: Trial) {
    const [now, wish] = [after.vms[name], wishes.vms[name]];
    const fault = (symptom: string, detail: string) =>
      new Fault(`up succeeded ${symptom}`, `${name} ${detail}\n${up.messages}`);
    if (!now) throw fault("with no VM", "is missing");
    const damage = newDamage(before.vms[name], now);
    if (damage.length > 0) throw fault("on a damaged VM", damage.join(", "));
    if (now.running !== meantToRun(wish)) throw fault("with the wrong power", now.running ? "runs" : "is off");
    if (wish.args.restart === "defer") return;
    // On HyperCore, a template is a VM with no CPU.
    if (!wish.args.template && now.cores !== wish.args.cores) throw fault("with the wrong cores", `has ${now.cores}`);

    const roles = now.disks.map(this.roleOf).filter((role) => role !== "stranger");
    const had = before.vms[name]?.disks.map(this.roleOf) ?? [];
    const count = (among: string[], role: string) => among.filter((each) => each === role).length;
    if (!forgetful.has(name) && roles.some((role) => count(roles, role) > Math.max(1, count(had, role))))
      throw fault("with a duplicate disk", `has ${roles.join(", ")}`);
    const { content } = now.disks.find((disk) => this.roleOf(disk) === "boot") ?? {};
    // Nothing on the hypervisor says what a disk holds that the neighbour has put in or disowned, and the preview owns up to that.
    if (preview.saidOf[name]?.some((text) => /boot disk has been (replaced|removed) by hand/.test(text))) return;
    if (wish.image && (!content || (!keepsBoot(wish) && content !== wishes.images[wish.image].content)))
      throw fault("on the wrong image", `boots ${content ?? "no whole image"}`);
  }
}

export const meantToRun = ({ args }: VmWish) => !args.template && args.power !== "stopped";
export const isDeleted = (name: string, { changes }: Run) =>
  changes.includes(`delete ${name}`) || changes.includes(`replace ${name}`);

/** The names of those that we have taken. */
export const snapshotsIn = ({ things }: View, vm: string) =>
  Object.keys(things).flatMap((name) => new RegExp(`^(steadyvm-\\d+) of ${vm}$`).exec(name)?.[1] ?? []);

function withoutPruned(view: View, rows: Row[]): View {
  const pruned = rows.flatMap(({ name, hazards }) =>
    hazards.flatMap(({ kind, detail }) => (kind === "delete snapshot" ? `${detail.split('"')[1]} of ${name}` : [])),
  );
  return {
    ...view,
    things: Object.fromEntries(Object.entries(view.things).filter(([name]) => !pruned.includes(name))),
  };
}

const keepsBoot = ({ args, options }: VmWish) =>
  options.ignoreChanges?.includes("source") || ["ignore", "deny"].includes(args.onSourceChange);
const lostFrom = (was: SeenVm, now?: SeenVm) =>
  was.disks.filter(({ mark }) => mark && !now?.disks.some((disk) => disk.mark === mark));
const newDamage = (was?: SeenVm, now?: SeenVm) => now?.damage.filter((each) => !was?.damage.includes(each)) ?? [];
