import { Advice } from "./advice";
import type { Client } from "./rpc/client";
import { Domains } from "./rpc/domains";
import { Code, hasCode, ignoring } from "./rpc/errors";
import { Procedure } from "./rpc/procedures";
import { optional, text, u32, uuid } from "./rpc/xdr";
import { Storage } from "./storage";
import { Usage } from "./usage";
import { all, type Element, parseXml, read } from "./xml";

export interface Network {
  name: string;
  uuid: string;
}

export interface Lease {
  mac: string;
  address: string;
  expires: number;
}

const INACTIVE = 1;
const ACTIVE = 2;
/** From `virConnectListAllNodeDeviceFlags`. */
const DEVICE_BUSES = { pci: 2, usb: 4 };

/** One libvirt host: its domains and storage, and the facts about it that hold for a whole run. */
export class Host {
  readonly advice: Advice;
  readonly domains: Domains;
  readonly storage: Storage;
  readonly usage: Usage;
  /** Those seen in the definitions that this run has edited. A rollback finds an old one here, and nowhere else. */
  readonly passwords = new Set<string>();
  private readonly facts = new Map<string, Promise<unknown>>();

  constructor(readonly client: Client) {
    this.advice = new Advice(client.connection.uri.name);
    this.domains = new Domains(client);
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

  activeNetworks(): Promise<Network[]> {
    return this.networks(ACTIVE);
  }

  inactiveNetworks(): Promise<Network[]> {
    return this.networks(INACTIVE);
  }

  async networkXml(network: Network): Promise<Element> {
    return parseXml(
      (await this.client.call(Procedure.networkXml, text(network.name), uuid(network.uuid), u32(0))).text(),
    );
  }

  async leases(network: Network, mac: string): Promise<Lease[]> {
    const reply = await this.client.call(
      Procedure.dhcpLeases,
      text(network.name),
      uuid(network.uuid),
      optional(text(mac)),
      u32(1),
      u32(0),
    );
    return reply.list(() => {
      const [, expires] = [reply.text(), reply.u64(), reply.u32(), reply.optionalText(), reply.optionalText()];
      const [address] = [reply.text(), reply.u32(), reply.optionalText(), reply.optionalText()];
      return { mac, address, expires };
    });
  }

  private async networks(which: number): Promise<Network[]> {
    const reply = await this.client.call(Procedure.listNetworks, u32(1), u32(which));
    return reply.list(() => ({ name: reply.text(), uuid: reply.uuid() }));
  }

  private once<T>(key: string, find: () => Promise<T>): Promise<T> {
    const known = (this.facts.get(key) as Promise<T> | undefined) ?? find();
    this.facts.set(key, known);
    known.catch(() => this.facts.delete(key));
    return known;
  }
}
