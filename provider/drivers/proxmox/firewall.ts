import { SteadyError } from "../../errors";
import type { Settings } from "../model";
import type { Api, Method, Params } from "./api";
import { type Place, vmPath } from "./cluster";
import { isOn } from "./config";
import { type firewallBlock, parseRule, printRule, type RuleFields } from "./firewall-options";
import { FIREWALL_OPTIONS, FIREWALL_RULES, type FirewallRuleRow } from "./replies";
import { asList, asText } from "./setting";

// A VM's firewall. Our rules have a mark at the end of their comment, and all others stay as they are.

export const FIREWALL = "proxmox.firewall.";

const MARK = "[steadyvm]";
const RULES = `${FIREWALL}rules`;

/** Each option's name in the API, and what the firewall does while it is unset. */
const OPTIONS = {
  enabled: ["enable", false],
  policyIn: ["policy_in", "DROP"],
  policyOut: ["policy_out", "ACCEPT"],
  dhcp: ["dhcp", true],
  ndp: ["ndp", true],
  macFilter: ["macfilter", true],
  ipFilter: ["ipfilter", false],
  logIn: ["log_level_in", "nolog"],
  logOut: ["log_level_out", "nolog"],
} satisfies Record<Exclude<keyof typeof firewallBlock.shape, "rules">, [string, string | boolean]>;

function optionsIn(reply: Record<string, string | undefined>): Settings {
  const entries = Object.entries(OPTIONS).map(([key, [name, unset]]) => {
    const text = reply[name];
    return [FIREWALL + key, text === undefined ? unset : typeof unset === "boolean" ? isOn(text) : text] as const;
  });
  return Object.fromEntries(entries);
}

export const NO_FIREWALL: Settings = { ...optionsIn({}), [RULES]: [] };

function isOurs({ comment }: FirewallRuleRow): boolean {
  return comment?.endsWith(MARK) ?? false;
}

function textOf({ pos: _pos, digest: _digest, comment = "", ...fields }: FirewallRuleRow): string {
  return printRule({ ...fields, comment: comment.slice(0, -MARK.length).trim() });
}

function paramsOf(text: string): RuleFields {
  const fields = parseRule(text);
  return { ...fields, comment: [fields.comment, MARK].filter(Boolean).join(" ") };
}

/** How many rules two lists begin with alike. */
function sharedLength(one: string[], other: string[]): number {
  const index = one.findIndex((text, at) => text !== other[at]);
  return index < 0 ? one.length : index;
}

function changedMeanwhile(): SteadyError {
  return new SteadyError("busy", "Someone else is changing its firewall.");
}

export class Firewall {
  constructor(
    private readonly api: Api,
    private readonly vm: Place,
  ) {}

  async read(): Promise<Settings> {
    const [options, rules] = await Promise.all([this.api.get(this.path("options"), FIREWALL_OPTIONS), this.rules()]);
    return { ...optionsIn(options), [RULES]: rules.filter(isOurs).map(textOf) };
  }

  async countOthersRules(): Promise<number> {
    return (await this.rules()).filter((row) => !isOurs(row)).length;
  }

  /** The rules come first, so that turning the firewall on locks nobody out. */
  async write(settings: Settings): Promise<void> {
    if (RULES in settings) await this.writeRules(asList(settings[RULES]));
    const edits = Object.entries(OPTIONS).flatMap(([key, [name]]) => {
      const value = settings[FIREWALL + key];
      return value === undefined ? [] : [[name, asText(value)] as const];
    });
    if (edits.length > 0) await this.api.write("PUT", this.path("options"), Object.fromEntries(edits));
  }

  /**
   * New rules are made disabled, so one that Proxmox refuses changes nothing. They are then enabled behind the old ones,
   * which go last to first. So at any moment, a packet is treated as either the old or the new list would treat it.
   */
  private async writeRules(wanted: string[]): Promise<void> {
    const present = (await this.rules()).filter(isOurs).map(textOf);
    const head = sharedLength(present, wanted);
    const tail = sharedLength(present.slice(head).reverse(), wanted.slice(head).reverse());
    const [fresh, endOfOld] = [wanted.slice(head, wanted.length - tail), present.length - tail];
    for (const text of fresh) await this.insert(text, tail);
    for (const [index, text] of fresh.entries())
      if (parseRule(text).enable === "1") await this.edit("PUT", await this.ours(endOfOld + index), { enable: true });
    for (let index = endOfOld - 1; index >= head; index--) await this.edit("DELETE", await this.ours(index), {});
  }

  /** Proxmox puts a new rule first. From there it goes before the last `tail` of ours, or after ours, or after all. */
  private async insert(text: string, tail: number): Promise<void> {
    await this.api.write("POST", this.path("rules"), { ...paramsOf(text), enable: false });
    const [made, ...rest] = await this.rules();
    if (!made || !isOurs(made)) throw changedMeanwhile();
    const ours = rest.filter(isOurs);
    // A disabled one may be first only because a killed run never moved it.
    const last = (ours.some(({ enable }) => enable === "1") ? ours : rest).at(-1) ?? made;
    const moveto = ours[ours.length - tail]?.pos ?? last.pos + 1;
    if (moveto > 1) await this.edit("PUT", made, { moveto });
  }

  /** A rule is known only by its position. So each write follows a read, and carries that read's digest. */
  private async ours(index: number): Promise<FirewallRuleRow> {
    const row = (await this.rules()).filter(isOurs)[index];
    if (!row) throw changedMeanwhile();
    return row;
  }

  private edit(method: Method, { pos, digest }: FirewallRuleRow, params: Params): Promise<void> {
    return this.api.write(method, this.path(`rules/${pos}`), { ...params, digest });
  }

  private rules(): Promise<FirewallRuleRow[]> {
    return this.api.get(this.path("rules"), FIREWALL_RULES);
  }

  private path(rest: string): string {
    return vmPath(this.vm, `/firewall/${rest}`);
  }
}
