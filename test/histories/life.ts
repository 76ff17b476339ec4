// Lives through one history, and has the judge look after every event.
import { isDeepStrictEqual } from "node:util";
import type { Call } from "../sites/site";
import type { VirtualClock } from "../support/clock";
import { Program, type Run } from "../support/program";
import { approving, rowsOf } from "../support/report";
import { upWithFault } from "../sweep/case";
import type { History, OurRestore, OurRun, Step } from "./events";
import { Fault, isDeleted, Judge, meantToRun, snapshotsIn } from "./judge";
import { TROUBLES, upWithTrouble } from "./troubles";
import { argumentsOf, declare, EDITS, firstWish, type Wishes, withUnknown } from "./wishes";
import { choose, type SeenVm, type View, type World } from "./world";

const WEEK = 7 * 24 * 3600_000;
/** After these acts the VM is as the program left it, so an unchanged program has nothing to be refused for. */
const HARMLESS = /^(takes|copies|makes|stops|reboots)/;
const WEEKS_PASS = "weeks pass, and the guests write";
const NOTHING: Wishes = { images: {}, vms: {} };
const firstLine = (text: string) => text.split("\n")[0].slice(0, 200);

export class Life {
  /** What has happened, in words. */
  readonly story: string[] = [];
  private readonly judge = new Judge();
  private readonly program: Program;
  private wishes: Wishes = { images: { base: { content: "A" }, other: { content: "B" } }, vms: {} };
  /** What the last run applied, unless it failed or the neighbour has changed a VM since. */
  private applied?: Wishes;
  /** What we can't be asked to remove: the neighbour cut it loose, or needed it when its VM went, or Pulumi never heard of it. */
  private readonly orphans = new Set<string>();
  /** Whether anything has happened that a run with no edits could trip over. */
  private stirred = false;
  private proofLost = false;
  private hasFailed = false;
  /** The VMs whose record the neighbour took back after a failed run. What that run made stays, as docs/promise.md says. */
  private readonly forgetful = new Set<string>();
  private readonly restored = new Set<string>();
  /** For each snapshot of ours: the VM just before it, and the program if that was applied and undisturbed. */
  private readonly moments = new Map<string, { vm: SeenVm; wishes?: Wishes }>();

  constructor(private readonly world: World) {
    this.program = new Program({ clock: world.site.clock });
  }

  /** It ends at its first fault, unless `onFault` returns. */
  async live({ vms, events, ending }: History, onFault: (error: unknown) => void) {
    const empty = this.world.look().inventory;
    for (const { vm, pick } of vms) {
      if (vm === "old") await this.world.makeOld();
      this.wishes.vms[vm] = firstWish(vm, pick);
    }
    this.story.push(`we declare ${vms.map(({ vm }) => vm).join(", ")}`);
    await this.guestsWrite("on new disks");
    if ((await this.deploy()) !== "done") throw new Error("The first up has to succeed.");

    for (const event of events) {
      try {
        if (event.by === "us") await this.ourRun(event);
        else if (event.by === "restore") await this.restore(event);
        else if (event.by === "neighbour") await this.neighbour(event);
        else await this.weeksPass();
      } catch (error) {
        onFault(error);
        this.applied = undefined;
        await this.guestsWrite("on new disks");
      }
    }
    await this.end(ending, empty);
  }

  private async weeksPass() {
    if (this.story.at(-1) === WEEKS_PASS) return;
    this.story.push(WEEKS_PASS);
    (this.world.site.clock as VirtualClock).skip(3 * WEEK);
    await this.guestsWrite("anew");
  }

  /** A VM that is off is taken to have run for a while, but only if no change to it is under way. */
  private async guestsWrite(where: "anew" | "on new disks") {
    for (const [name, vm] of Object.entries(this.world.look().vms)) {
      const inService = vm?.running || (this.applied?.vms[name] && !this.applied.vms[name].args.template);
      if (!vm || !inService || vm.damage.length > 0) continue;
      const disks = vm.disks.filter(({ mark }) => where === "anew" || !mark);
      const marks = disks.map((disk): [typeof disk, number] => [disk, this.judge.markFor(disk)]);
      if (marks.length === 0) continue;
      await this.world.write(name, marks);
      const read = this.world.look().vms[name]!.disks.map(({ mark }) => mark);
      if (!marks.every(([, mark]) => read.includes(mark))) throw new Error(`The guest of ${name} could not write.`);
    }
  }

  private async neighbour({ name, vm, pick }: Step) {
    const before = this.world.look();
    if (!before.vms[vm]) return;
    if (this.story.at(-1) === `the neighbour ${name} (${vm})` && /^(reboots|turns)/.test(name)) return;
    const done = await Promise.resolve()
      .then(() => this.world.acts[name](vm, pick))
      .then(
        () => true,
        () => false,
      );
    await this.world.site.settle();
    const after = this.world.look();
    if (!done && isDeepStrictEqual(before, after)) return;
    this.story.push(`the neighbour ${name} (${vm})${done ? "" : ", and fails"}`);

    this.stirred = true;
    this.disown(before, after);
    // A disk that was moved has given up its name. If the next disk gets that, nothing shows which of the two is ours.
    this.proofLost ||= /^(attaches|puts)/.test(name) && this.story.includes(`the neighbour moves a disk (${vm})`);
    if (/^(reverts|restores)/.test(name)) {
      this.restored.add(vm);
      if (this.hasFailed) this.forgetful.add(vm);
    }
    // Old notes, or a disk that HyperCore copied back under a new id, may leave no proof of which disks are ours.
    this.proofLost ||=
      name === "restores old notes" || (name.startsWith("reverts") && this.world.site.platform === "hypercore");
    if (!HARMLESS.test(name)) this.applied = undefined;
    for (const [each, wish] of Object.entries(this.applied?.vms ?? {}))
      if (name === "reboots the host" && !meantToRun(wish) && after.vms[each]?.running && !this.restored.has(each))
        throw new Fault("a VM that is meant to stay off starts with its host", each);
  }

  /** The volumes that the neighbour took off a VM are the neighbour's to remove. */
  private disown(before: View, after: View) {
    for (const [name, vm] of Object.entries(before.vms))
      for (const volume of vm?.volumes ?? []) if (!after.vms[name]?.volumes.includes(volume)) this.orphans.add(volume);
  }

  private async ourRun({ edits, unknown, mishap, reverted }: OurRun) {
    const earlier = structuredClone(this.wishes);
    const words = edits.flatMap((edit) => this.edit(edit) ?? []);
    if (words.length === 0 && !mishap && !this.stirred) return;
    this.story.push(words.length > 0 ? `we edit ${edits[0].vm}: ${words.join("; ")}` : "we change nothing");
    const outcome = await this.deploy(unknown, mishap);
    this.stirred = outcome === "failed";
    if (outcome === "refused") this.wishes = earlier;
    if (outcome !== "failed" || !reverted) return;
    this.wishes = earlier;
    this.story.push("we revert that");
    await this.deploy();
  }

  private async restore({ vm, pick, mishap, reverted }: OurRestore) {
    const { world, program } = this;
    const before = world.look();
    const names = snapshotsIn(before, vm);
    const name = names.length > 0 ? choose(names, pick) : "";
    const moment = this.moments.get(`${name} of ${vm}`);
    if (!moment || !program.state.has(vm)) return;
    this.story.push(`we restore ${vm} to ${name}`);
    const attempt = () => program.restore(world.site.hypervisor, vm, name, { expectFailure: "maybe" });
    const first = mishap ? await this.strike(mishap, attempt) : { run: await attempt(), struck: false };
    let { run } = first;
    await world.site.settle();
    if (run.error && first.struck) {
      this.note(`it ends: ${firstLine(run.error)}, and we run it again`);
      run = await attempt();
      await world.site.settle();
    }
    if (run.error) {
      this.note(`it refuses: ${firstLine(run.error)}`);
      if (!/and was not (changed|restored)/.test(run.error)) throw new Fault("a restore fails", run.error);
      return this.judge.nothingLost(before, world.look(), "a restore that was refused");
    }
    this.judge.restore(vm, moment.vm, { before, after: world.look() });
    this.restored.add(vm);
    const wasSettled = this.applied !== undefined;
    [this.applied, this.stirred] = [undefined, true];
    if (!reverted || !moment.wishes?.vms[vm] || !this.wishes.vms[vm]) return;

    this.story.push("we revert the program");
    const hasSameImages = isDeepStrictEqual(moment.wishes.images, this.wishes.images);
    this.wishes.vms[vm] = structuredClone(moment.wishes.vms[vm]);
    const restored = world.look();
    await this.deploy();
    if (wasSettled && hasSameImages) this.judge.nothingLost(restored, world.look(), "the up after a restore");
  }

  private edit({ name, vm, pick }: Step): string | undefined {
    const { vms, images } = this.wishes;
    if (name !== "remove") return vms[vm] && EDITS[name](vms[vm], pick, images[vms[vm].image!], this.world);
    // The engine itself refuses to delete a protected resource.
    if (vms[vm]) return vms[vm].options.protect ? undefined : (delete vms[vm], "remove it");
    if (vm === "old" || this.program.state.has(vm)) return undefined;
    vms[vm] = firstWish(vm, pick);
    return "declare it again";
  }

  private note(text: string) {
    this.story.push(`  ${text}`);
  }

  /** A preview and, if that passes, an `up`. */
  private async deploy(unknown?: Step, mishap?: Step): Promise<"done" | "refused" | "failed"> {
    const { world, program, wishes } = this;
    const before = world.look();
    const vms = argumentsOf(world, wishes);
    const mistyped = mishap && this.mistype(mishap, vms[mishap.vm], before);
    const last = program.declared.get(unknown?.vm ?? "")?.args;
    const [hidden, vague] = unknown && last && vms[unknown.vm] ? withUnknown(vms[unknown.vm], last, unknown.pick) : [];
    if (hidden) this.note(`${hidden} of ${unknown!.vm} isn't known in the preview`);

    declare(program, world, wishes, hidden ? { ...vms, [unknown!.vm]: vague! } : vms);
    const preview = await program.preview({ expectFailure: "maybe" });
    this.judge.nothingLost(before, world.look(), "a preview");
    if (preview.error) return this.refused(preview, Boolean(mistyped || hidden));
    if (Object.entries(wishes.vms).some(([name, { options }]) => options.protect && isDeleted(name, preview)))
      return (this.note("the engine refuses to replace a protected VM"), "refused");

    const rows = rowsOf(program, preview);
    program.options.env = approving(program, preview);
    declare(program, world, wishes, vms);
    const { run: up, struck } = await this.up(mishap).finally(() => (program.options.env = undefined));
    await world.site.settle();
    const after = world.look();
    for (const [name, vm] of Object.entries(before.vms))
      for (const taken of snapshotsIn(after, name).filter((each) => !snapshotsIn(before, name).includes(each)))
        this.moments.set(`${taken} of ${name}`, { vm: vm!, wishes: this.applied });
    if (up.error) this.note(`up ends: ${firstLine(up.error)}`);
    const mayFail = Boolean(struck || mistyped || hidden);
    this.judge.run({ before, after, wishes, preview, rows, up, struck, mayFail, forgetful: this.forgetful });

    if (Object.keys(before.vms).some((name) => isDeleted(name, preview)))
      for (const thing of Object.values(after.things)) for (const volume of thing!.needs) this.orphans.add(volume);
    const wasCutOff = up.killed || (up.error && TROUBLES.includes(mishap?.name ?? ""));
    if (wasCutOff && up.changes.some((change) => /^(create|replace)/.test(change)))
      for (const made of after.inventory) if (!before.inventory.includes(made)) this.orphans.add(made);
    this.applied = up.error || mistyped ? undefined : structuredClone(wishes);
    this.hasFailed ||= Boolean(up.error);
    if (up.error) return "failed";

    if (up.changes.length > 0 && wishes !== NOTHING) {
      const next = await program.preview({ expectFailure: "maybe" });
      if (next.error || next.changes.length > 0)
        throw new Fault("the next preview isn't empty", `${next.changes.join(", ")}. ${next.error || next.messages}`);
    }
    await this.guestsWrite("on new disks");
    world.backUp();
    return "done";
  }

  private async refused({ error }: Run, excused: boolean): Promise<"refused"> {
    this.note(`the preview refuses: ${firstLine(error)}`);
    // Even a start has to be noted in the record.
    const isCrowded = /notes leave no room/.test(error) && this.story.some((line) => line.includes("fills the notes"));
    if (!excused && !isCrowded && isDeepStrictEqual(this.applied, this.wishes))
      throw new Fault("an unchanged VM is refused", error);
    const command = /run `(virsh [^`]*blockcommit[^`]*)`/.exec(error)?.[1];
    if (command && this.world.follow) {
      this.note("we run the command that it advises");
      const before = this.world.look();
      try {
        await this.world.follow(command);
      } catch (failure) {
        throw new Fault("our advice fails", String(failure));
      }
      const after = this.world.look();
      this.judge.nothingLost(before, after, "our advice");
      // The advice says that the VM gives up its snapshots.
      const merged = Object.keys(before.vms).filter((name) => command.includes(String(before.vms[name]?.id)));
      this.judge.things(before, after, merged);
    }
    return "refused";
  }

  /** Adds a setting that passes a preview and fails a start. It is only for a running VM, which can be rolled back. */
  private mistype({ name, vm }: Step, args: Record<string, any> | undefined, { vms }: View): boolean {
    if (!args || !vms[vm]?.running || !meantToRun(this.wishes.vms[vm]) || args.restart === "defer") return false;
    const { mistypedNic } = this.world;
    if (["too much memory", "an outage in the rollback"].includes(name)) args.memory = "9000GiB";
    else if (name === "a mistyped bridge" && mistypedNic && args.nics) args.nics.push(mistypedNic);
    else return false;
    this.note(`with ${name.includes("bridge") ? name : "too much memory"}`);
    return true;
  }

  private async up(mishap?: Step) {
    const { world, program } = this;
    const { name = "", pick = 0, vm = "" } = mishap ?? {};
    if (TROUBLES.includes(name))
      return upWithTrouble(name, { world, program, vm, pick, note: (text) => this.note(text) });
    if (name === "" || /memory|bridge|pool/.test(name)) {
      const free = Math.floor(1.5 ** (pick % 12)) * 4096;
      const empty = name === "a full pool" ? world.fill?.(free) : undefined;
      if (empty) this.note(`with ${free} bytes free in the pool`);
      return { run: await program.up({ expectFailure: "maybe" }).finally(empty), struck: Boolean(empty) };
    }
    return this.strike(mishap!, () => program.up({ expectFailure: "maybe" }));
  }

  private async strike({ name, pick, vm }: Step, work: () => Promise<Run>) {
    const { world, program } = this;
    const writes = (call: Call) => call.writes && !/login|logout|ticket/.test(call.label);
    const starts = (call: Call) => call.writes && /start$|action$/.test(call.label);
    // HyperCore stops and starts with the same call.
    const aim = name.endsWith("a start")
      ? { label: starts, nth: world.site.platform === "hypercore" ? 2 : 1 }
      : pick % 4 === 0
        ? { label: () => true, nth: 1 + ((pick >> 2) % 80) }
        : { label: writes, nth: 1 + ((pick >> 2) % (pick & 1 ? 6 : 18)) };
    const from = world.site.calls().length;
    const result = await upWithFault(world.site, program, { ...aim, fault: name.replace(" a start", "") }, vm, work);
    if (result.struck) this.note(`${name}, at ${world.site.calls().slice(from).filter(aim.label)[aim.nth - 1]?.label}`);
    return result;
  }

  private async end(ending: History["ending"], empty: string[]) {
    const { world, program } = this;
    if (ending === "try") {
      this.story.push("the neighbour reverts to each snapshot, and starts each copy");
      const broken = Object.values(world.look().things).some((thing) => thing!.state.includes("is missing"));
      try {
        if (!broken) await world.tryThings();
      } catch (error) {
        throw new Fault("a snapshot or a copy doesn't start", String(error));
      }
      return;
    }

    this.wishes = NOTHING;
    if (ending === "destroy") {
      this.story.push("we destroy the stack");
      await this.deploy();
      for (const thing of Object.values(world.look().things)) for (const each of thing!.needs) this.orphans.add(each);
    }
    // A VM whose creation Pulumi never heard of stays, as docs/promise.md says, and so does its image.
    if (Object.entries(world.look().vms).some(([name, vm]) => vm && !program.state.has(name))) return;

    this.story.push("the neighbour's things go, and we destroy the stack");
    const forgotten = program.state.size === 0 && Object.keys(world.look().things).length > 0;
    await world.tidy(this.orphans);
    const { error, messages } = await program.destroy({ expectFailure: "maybe" });
    const spared = /not known to be ours: \S+?\/(\w+)-/.exec(messages)?.[1];
    if (this.proofLost || (spared && this.forgetful.has(spared))) return;
    if (error) throw new Fault("destroy fails", error);
    await world.site.settle();
    const isExcused = (entry: string) => empty.includes(entry) || [...this.orphans].some((id) => entry.endsWith(id));
    const left = world.look().inventory.filter((entry) => !isExcused(entry));
    // What the neighbour still needed when the stack went has nobody left to remove it.
    if (left.length > 0 && !forgotten) throw new Fault("destroy leaves something of ours", left.join(", "));
  }
}
