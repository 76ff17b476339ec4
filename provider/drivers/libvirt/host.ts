import { KIB } from "../../schema/scalars";
import { Advice } from "./advice";
import { Reservations } from "./reservations";
import type { Client } from "./rpc/client";
import { Domains } from "./rpc/domains";
import { Code, hasCode, ignoring } from "./rpc/errors";
import { Networks } from "./rpc/networks";
import { Procedure } from "./rpc/procedures";
import { optional, text, u32 } from "./rpc/xdr";
import { Storage } from "./storage";
import { Usage } from "./usage";
import { all, type Element, parseXml, read } from "./xml";

/** From `virConnectListAllNodeDeviceFlags`. */
const DEVICE_BUSES = { pci: 2, usb: 4 };

/** One libvirt host: its domains and storage, and the facts about it that hold for a whole run. */
export class Host {
  readonly advice: Advice;
  readonly domains: Domains;
  readonly networks: Networks;
  readonly reservations: Reservations;
  readonly storage: Storage;
  readonly usage: Usage;
  /** Those seen in the definitions that this run has edited. A rollback finds an old one here, and nowhere else. */
  readonly passwords = new Set<string>();
  private readonly facts = new Map<string, Promise<unknown>>();

  constructor(readonly client: Client) {
    this.advice = new Advice(client.connection.uri.name);
    this.domains = new Domains(client);
    this.networks = new Networks(client);
    this.reservations = new Reservations(this.networks, client.clock);
    this.storage = new Storage(client, this.advice);
    this.usage = new Usage(this.domains, this.storage, client.clock);
  }

  get isSession(): boolean {
    return this.client.connection.uri.name.endsWith("session");
  }

  name(): Promise<string> {
    return this.once("name", async () => (await this.client.call(Procedure.hostname)).text());
  }

  /** As a number: 9.0.0 is 9,000,000. */
  version(): Promise<number> {
    return this.once("version", async () => (await this.client.call(Procedure.version)).u64());
  }

  /** What it offers to guests of its own architecture. */
  guests(): Promise<{ arch: string; types: string[]; machines: string[] }> {
    return this.once("guests", async () => {
      const capabilities = parseXml((await this.client.call(Procedure.capabilities)).text());
      const arch = read(capabilities, "host/cpu/arch") ?? "";
      const native = all(capabilities, "guest/arch").find((each) => read(each, "@name") === arch);
      const types = all(native, "domain").map((each) => read(each, "@type") ?? "");
      return { arch, types, machines: all(native, "machine").map((each) => each.textContent ?? "") };
    });
  }

  /** The domain capabilities. A read-only login may not ask for them, and gets `undefined`. */
  limits(type: string, machine: string | undefined): Promise<Element | undefined> {
    return this.once(`limits ${type} ${machine}`, async () => {
      const { arch } = await this.guests();
      const query = [undefined, arch, machine, type].map((part) => optional(part ? text(part) : undefined));
      const reply = await this.client.call(Procedure.domainCapabilities, ...query, u32(0)).catch(ignoring(Code.denied));
      return reply && parseXml(reply.text());
    });
  }

  /** False only if the emulator is known to lack that machine type. */
  offers(machine: string, emulator: string | undefined): Promise<boolean> {
    const query = [emulator, undefined, machine, "qemu"].map((part) => optional(part ? text(part) : undefined));
    return this.client.call(Procedure.domainCapabilities, ...query, u32(0)).then(
      () => true,
      (error: unknown) => !hasCode(error, Code.invalidArgument),
    );
  }

  /** The XML of the host's PCI or USB devices. */
  async devices(bus: keyof typeof DEVICE_BUSES): Promise<Element[]> {
    const reply = await this.client.call(Procedure.listHostDevices, u32(1), u32(DEVICE_BUSES[bus]));
    const described = reply
      .list(() => reply.text())
      .map((name) => this.client.call(Procedure.hostDeviceXml, text(name), u32(0)));
    return (await Promise.all(described)).map((each) => parseXml(each.text()));
  }

  /** The names of the host's network interfaces. */
  async interfaces(): Promise<string[]> {
    const reply = await this.client.call(Procedure.listInterfaces, u32(1), u32(0));
    return reply.list(() => ({ name: reply.text(), mac: reply.text() })).map(({ name }) => name);
  }

  /** Its CPU threads, and its memory in bytes. */
  async capacity(): Promise<{ cores: number; memory: number; freeMemory: number }> {
    const [info, free] = await Promise.all([
      this.client.call(Procedure.nodeInfo),
      this.client.call(Procedure.freeMemory),
    ]);
    // The CPU's model comes first, with four bytes for each of its 32 characters.
    for (let skipped = 0; skipped < 32; skipped++) info.u32();
    return { memory: info.u64() * KIB, cores: info.u32(), freeMemory: free.u64() };
  }

  private once<T>(key: string, find: () => Promise<T>): Promise<T> {
    const known = (this.facts.get(key) as Promise<T> | undefined) ?? find();
    this.facts.set(key, known);
    known.catch(() => this.facts.delete(key));
    return known;
  }
}
