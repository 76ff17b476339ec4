import { MINUTE, SECOND } from "../../../time";
import type { Client } from "./client";
import { Code, ignoring } from "./errors";
import { Procedure } from "./procedures";
import { optional, type Reader, text, u32, u64, uuid } from "./xdr";

export const XmlFlag = { live: 0, secure: 1, inactive: 2, migratable: 8 } as const;
export const Affect = { live: 1, config: 2 } as const;
export const Listing = { all: 0, withSavedMemory: 256, autostarting: 1024 } as const;

export interface DomainName {
  name: string;
  uuid: string;
}

export interface ByteRange {
  offset: number;
  length: number;
}

export type DomainStats = Record<string, string | number | undefined>;

const Stats = { state: 1, block: 32 } as const;
/** The domains that are neither running, paused nor off. */
const IN_OTHER_STATES = 128;
const GOING_DOWN = 4;
/** Without it, a domain that is in the middle of a job holds up the answer. */
const STATS_NOWAIT = 1 << 29;
const AGENT_SECONDS = 10;
const VALIDATE = 1;
/** A guest may have locked the tray. */
const FORCE_EJECT = 4;
/** Saved memory, snapshots, NVRAM and checkpoints. Any of them makes libvirt refuse a plain undefine. */
const WITH_ALL_ITS_STATE = 1 | 2 | 4 | 16;
const KEEP_NVRAM = 8;
const KEEP_TPM = 64;
const KEEP_TPM_SINCE = 8_009_000;
const SIZE_IN_BYTES = 1;
const ELEMENT = 2;
const EXTERNAL_SNAPSHOTS = 1 << 9;

/** The daemon finds a domain by its UUID alone. */
export function domain(id: string): Buffer {
  return Buffer.concat([text(id), uuid(id), u32(-1)]);
}

function readDomain(reader: Reader): DomainName {
  const found = { name: reader.text(), uuid: reader.uuid() };
  reader.u32();
  return found;
}

function readParameter(reader: Reader): [string, string | number] {
  const [name, type] = [reader.text(), reader.u32()];
  return [name, type === 7 ? reader.text() : [3, 4, 5].includes(type) ? reader.u64() : reader.u32()];
}

/** libvirt's calls on domains, each of which is named by its UUID. */
export class Domains {
  constructor(private readonly client: Client) {}

  async list(which: number = Listing.all): Promise<DomainName[]> {
    const reply = await this.client.call(Procedure.listDomains, u32(1), u32(which));
    return reply.list(() => readDomain(reply));
  }

  named(name: string): Promise<DomainName | undefined> {
    return this.client.call(Procedure.domainByName, text(name)).then(readDomain, ignoring(Code.noDomain));
  }

  async xml(id: string, flags: number): Promise<string> {
    return (await this.client.call(Procedure.domainXml, domain(id), u32(flags))).text();
  }

  async savedXml(id: string): Promise<string> {
    return (await this.client.call(Procedure.savedXml, domain(id), u32(0))).text();
  }

  /** State and disk sizes by UUID: of one domain, or of all. */
  stats(id?: string): Promise<Map<string, DomainStats>> {
    return this.readStats(id ? [id] : [], Stats.state | Stats.block);
  }

  /** The domains whose guest has powered off, and whose QEMU libvirt has not yet cleaned up. */
  async goingDown(): Promise<string[]> {
    const states = await this.readStats([], Stats.state, IN_OTHER_STATES);
    return [...states].filter(([, stats]) => stats["state.state"] === GOING_DOWN).map(([id]) => id);
  }

  async autostarts(id: string): Promise<boolean> {
    return (await this.client.call(Procedure.getAutostart, domain(id))).u32() === 1;
  }

  async isPersistent(id: string): Promise<boolean> {
    return (await this.client.call(Procedure.isPersistent, domain(id))).u32() === 1;
  }

  async hasSavedMemory(id: string): Promise<boolean> {
    return (await this.client.call(Procedure.hasSavedMemory, domain(id), u32(0))).u32() === 1;
  }

  externalSnapshots(id: string): Promise<string[]> {
    return this.namesOf(Procedure.listSnapshots, id, EXTERNAL_SNAPSHOTS);
  }

  /** The XML of each. */
  snapshots(id: string): Promise<string[]> {
    return this.describeAll(Procedure.listSnapshots, Procedure.snapshotXml, id);
  }

  /** The XML of each. */
  checkpoints(id: string): Promise<string[]> {
    return this.describeAll(Procedure.listCheckpoints, Procedure.checkpointXml, id);
  }

  /** Validated, because libvirt otherwise drops what it doesn't know without a word. */
  async define(xml: string, validate: boolean): Promise<void> {
    await this.client.call(Procedure.define, text(xml), u32(validate ? VALIDATE : 0));
  }

  async undefine(id: string): Promise<void> {
    await this.client.call(Procedure.undefine, domain(id), u32(WITH_ALL_ITS_STATE));
  }

  /** Leaves its UEFI variables, and its TPM's state where this `version` of libvirt can. */
  async undefineOnly(id: string, version: number): Promise<void> {
    const flags = KEEP_NVRAM | (version >= KEEP_TPM_SINCE ? KEEP_TPM : 0);
    await this.client.call(Procedure.undefine, domain(id), u32(flags));
  }

  async rename(id: string, name: string): Promise<void> {
    await this.client.call(Procedure.rename, domain(id), optional(text(name)), u32(0));
  }

  async setAutostart(id: string, on: boolean): Promise<void> {
    await this.client.call(Procedure.setAutostart, domain(id), u32(Number(on)));
  }

  /** Replaces one element of `<metadata>`, or with no `xml` removes it. */
  async setMetadata(
    id: string,
    { prefix, namespace }: { prefix: string; namespace: string },
    xml: string | undefined,
    where: number = Affect.config,
  ): Promise<void> {
    const parts = [xml, xml && prefix, namespace].map((part) => optional(part ? text(part) : undefined));
    await this.client.call(Procedure.setMetadata, domain(id), u32(ELEMENT), ...parts, u32(where));
  }

  async setLiveDescription(id: string, description: string): Promise<void> {
    const none = optional(undefined);
    await this.client.call(
      Procedure.setMetadata,
      domain(id),
      u32(0),
      optional(text(description)),
      none,
      none,
      u32(Affect.live),
    );
  }

  /** Also restores saved memory, which takes as long as reading it does. */
  async start(id: string): Promise<void> {
    await this.client.powerCall(10 * MINUTE, Procedure.start, domain(id), u32(0));
  }

  async startFrom(xml: string): Promise<void> {
    await this.client.powerCall(10 * MINUTE, Procedure.startFromXml, text(xml), u32(0));
  }

  async resume(id: string, from: "pause" | "sleep"): Promise<void> {
    await (from === "pause"
      ? this.client.call(Procedure.resume, domain(id))
      : this.client.call(Procedure.wakeUp, domain(id), u32(0)));
  }

  async shutdown(id: string, by: "button" | "agent"): Promise<void> {
    if (by === "button") await this.client.call(Procedure.shutdown, domain(id), u32(1));
    else await this.client.slowCall(2 * MINUTE, Procedure.shutdown, domain(id), u32(2));
  }

  async destroy(id: string): Promise<void> {
    await this.client.powerCall(2 * MINUTE, Procedure.destroy, domain(id));
  }

  async setVcpus(id: string, count: number): Promise<void> {
    await this.client.slowCall(MINUTE, Procedure.setVcpus, domain(id), u32(count), u32(Affect.live));
  }

  /** Both the command and its answer are JSON. libvirt notes the first such call in the domain's log, as a taint. */
  async askAgent(id: string, command: string): Promise<string | undefined> {
    const args = [domain(id), text(command), u32(AGENT_SECONDS), u32(0)];
    return (await this.client.slowCall(MINUTE, Procedure.agentCommand, ...args)).optionalText();
  }

  async setBalloon(id: string, bytes: number): Promise<void> {
    await this.client.call(Procedure.setMemory, domain(id), u64(bytes / 1024), u32(Affect.live));
  }

  /** Careful: a smaller size shrinks the disk, and libvirt doesn't refuse. */
  async resizeDisk(id: string, target: string, bytes: number): Promise<void> {
    await this.client.slowCall(
      5 * MINUTE,
      Procedure.blockResize,
      domain(id),
      text(target),
      u64(bytes),
      u32(SIZE_IN_BYTES),
    );
  }

  /** Reads from a raw disk or a CD, which is named by its drive or its path. */
  async peek(id: string, disk: string, { offset, length }: ByteRange): Promise<Buffer> {
    const range = [u64(offset), u32(length)];
    return (await this.client.slowCall(MINUTE, Procedure.blockPeek, domain(id), text(disk), ...range, u32(0))).opaque();
  }

  async plug(id: string, device: string): Promise<void> {
    await this.client.slowCall(MINUTE, Procedure.attachDevice, domain(id), text(device), u32(Affect.live));
  }

  async changeDisc(id: string, drive: string): Promise<void> {
    await this.client.slowCall(MINUTE, Procedure.updateDevice, domain(id), text(drive), u32(Affect.live | FORCE_EJECT));
  }

  /** Only asks: the device goes when the guest lets go of it. */
  async unplug(id: string, device: string): Promise<void> {
    await this.client.slowCall(MINUTE, Procedure.detachDevice, domain(id), text(device), u32(Affect.live));
  }

  async addresses(id: string, source: "agent" | "arp"): Promise<Record<string, string[]>> {
    const from = u32(source === "agent" ? 1 : 2);
    const reply = await this.client.slowCall(45 * SECOND, Procedure.interfaceAddresses, domain(id), from, u32(0));
    const byMac: Record<string, string[]> = {};
    reply.list(() => {
      const [, mac = ""] = [reply.text(), reply.optionalText()];
      const addresses = reply.list(() => [reply.u32(), reply.text(), reply.u32()][1] as string);
      (byMac[mac.toLowerCase()] ??= []).push(...addresses);
    });
    return byMac;
  }

  /** The names of a domain's snapshots or checkpoints. */
  private async namesOf(listing: Procedure, id: string, flags: number): Promise<string[]> {
    const reply = await this.client.call(listing, domain(id), u32(1), u32(flags));
    return reply.list(() => ({ name: reply.text(), domain: readDomain(reply) })).map(({ name }) => name);
  }

  private async describeAll(listing: Procedure, describing: Procedure, id: string): Promise<string[]> {
    const replies = (await this.namesOf(listing, id, 0)).map((name) =>
      this.client.call(describing, text(name), domain(id), u32(0)).catch(ignoring(Code.noSnapshot, Code.noCheckpoint)),
    );
    return (await Promise.all(replies)).flatMap((reply) => reply?.text() ?? []);
  }

  private async readStats(ids: string[], groups: number, filter = 0): Promise<Map<string, DomainStats>> {
    const which = [u32(ids.length), ...ids.map(domain)];
    const reply = await this.client.call(Procedure.domainStats, ...which, u32(groups), u32(filter | STATS_NOWAIT));
    return new Map(
      reply.list(() => [readDomain(reply).uuid, Object.fromEntries(reply.list(() => readParameter(reply)))]),
    );
  }
}
