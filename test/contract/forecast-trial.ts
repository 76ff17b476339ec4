// Previews one change, applies it, and holds the forecast to what the site saw.
import assert from "node:assert/strict";
import { VERBS } from "../../provider/plan/forecast/text";
import { splitPath } from "../../provider/schema/paths";
import type { Site, VmFacts } from "../sites/site";
import type { Program } from "../support/program";
import type { Case } from "./forecast-cases";

export interface Scene {
  site: Site;
  program: Program;
  /** The resource that is edited. */
  subject: string;
  /** The names of the VMs that an edit might reach. */
  watched: string[];
  /** Reads from the site whatever changes when the subject is replaced. */
  identity?: () => unknown;
}

export const NOT_THERE = "–";

const WORDS: Record<string, string> = {
  replace: "replaced",
  "delete disk": "erases the disk",
  reimage: "reimages",
  stop: "stops",
  restart: "restarts",
  start: "starts",
  "change live": "live",
};

function withValue(root: any, [key, ...rest]: string[], value: unknown): any {
  if (key === undefined) return value;
  const inner = withValue(root?.[key], rest, value);
  if (!/^\d+$/.test(key)) return { ...root, [key]: inner };
  return Object.assign([...(root ?? [])], { [key]: inner }).filter(Boolean);
}

export function writesOn(site: Site) {
  return site.calls().filter(({ writes, label }) => writes && !/\/(ticket|login|logout)$/.test(label));
}

export class Trial {
  /** As last read, by name. */
  private facts = new Map<string, VmFacts>();
  private readonly bootDisks = new Set<string>();

  constructor(private readonly scene: Scene) {}

  async begin() {
    await this.apply({});
    for (const { disks } of this.facts.values()) this.bootDisks.add(disks[0].id);
  }

  /** Gives the outcome, as the docs word it. */
  async run({ path, to, also, undo, unplugs }: Case): Promise<string> {
    const { site, program, subject } = this.scene;
    const platform = splitPath(path).find((part) => /^(proxmox|libvirt|hypercore)$/.test(part)) ?? site.platform;
    const declared = program.declared.get(subject)!;
    const written = writesOn(site).length;
    this.edit({ ...also, [path]: to });
    const preview = await program.preview({ expectFailure: "maybe" });
    assert.deepEqual(writesOn(site).slice(written), [], "the preview wrote");

    if (preview.error) {
      if (platform === site.platform) await program.up({ expectFailure: true });
      assert.deepEqual(writesOn(site).slice(written), [], "a refused change wrote");
      program.declared.set(subject, declared);
      return platform === site.platform ? "refused" : NOT_THERE;
    }

    const verbs = VERBS.filter((verb) => new RegExp(`^will ${verb}:`, "m").test(preview.messages));
    const outcome = verbs.filter((verb) => verb !== "restart" || !verbs.includes("reimage")).map((verb) => WORDS[verb]);
    if (unplugs && site.platform === "libvirt" && !verbs.includes("restart")) {
      await this.apply({ power: "stopped" });
      await this.apply({ power: "running" });
      return `${outcome.join(", ")} ¹`;
    }

    const seen = await this.apply({});
    const foretold = verbs.filter((verb) => verb !== "change live" && (verb !== "replace" || this.scene.identity));
    assert.deepEqual(seen.verbs, foretold, `the site saw ${seen.verbs.join()}, after: ${preview.messages}`);
    if (verbs.length === 0) assert.equal(seen.changed, false, "the guest's hardware changed with no forecast");
    const { changes, messages } = await program.preview();
    assert.deepEqual(changes, [], messages);
    if (undo) await this.apply(undo);
    return /Waits for a restart/.test(preview.messages) ? "waits" : outcome.join(", ") || "no effect";
  }

  private edit(values: Record<string, unknown>) {
    const { program, subject } = this.scene;
    for (const [path, value] of Object.entries(values))
      program.edit(subject, withValue(program.declared.get(subject)!.args, splitPath(path), value));
  }

  private async apply(values: Record<string, unknown>) {
    const { site, program, watched, identity } = this.scene;
    const [before, was] = [this.facts, identity?.()];
    this.edit(values);
    await program.up();
    await site.settle();
    const read = await Promise.all(watched.map(async (name) => [name, await site.facts(name)] as const));
    this.facts = new Map(read.flatMap(([name, facts]) => (facts ? [[name, facts]] : [])));

    const found = identity?.() === was ? [] : ["replace"];
    let changed = false;
    for (const [name, old] of before) {
      const [newName, now] = [...this.facts].find(([, { id }]) => id === old.id) ?? assert.fail(`${name} is gone`);
      // libvirt's log, which counts the starts, goes by name.
      const starts = now.starts! - (newName !== name && site.platform === "libvirt" ? 0 : old.starts!);
      found.push(...this.lossesBetween(old, now), ...powerBetween(old, now, starts));
      changed ||= guestView(old) !== guestView(now);
    }
    return { verbs: VERBS.filter((verb) => found.includes(verb)), changed };
  }

  private lossesBetween(old: VmFacts, now: VmFacts) {
    const only = (one: VmFacts, other: VmFacts) =>
      one.stored.disks.map(({ id }) => id).filter((id) => !other.stored.disks.some((disk) => disk.id === id));
    const losses = only(old, now).map((id) => (this.bootDisks.has(id) ? "reimage" : "delete disk"));
    if (losses.includes("reimage")) this.bootDisks.add(only(now, old)[0]);
    return losses;
  }
}

function powerBetween(old: VmFacts, now: VmFacts, starts: number) {
  assert.ok(starts <= (now.power === "running" ? 1 : 0), `${starts} starts, and it ends ${now.power}`);
  if (old.power !== now.power) return [now.power === "running" ? "start" : "stop"];
  return starts > 0 ? ["restart"] : [];
}

function guestView({ cores, memory, macs, disks, description }: VmFacts) {
  return JSON.stringify([cores, memory, macs, disks, description]);
}
