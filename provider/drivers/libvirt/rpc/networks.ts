import { MINUTE } from "../../../time";
import { type Element, parseXml, serialise } from "../xml";
import type { Client } from "./client";
import { Code, ignoring } from "./errors";
import { Procedure } from "./procedures";
import { optional, text, u32, uuid } from "./xdr";

export interface Network {
  name: string;
  uuid: string;
}

export interface Lease {
  mac: string;
  address: string;
  /** In seconds since the epoch. */
  expires: number;
}

const INACTIVE = 1;
const ACTIVE = 2;
/** From `virNetworkUpdateCommand`, `virNetworkUpdateSection` and `virDrvFeature`. */
const COMMANDS = { delete: 2, add: 3 };
const SECTIONS = { reservation: 4, range: 5, dnsHost: 10 };
const HAS_CORRECT_ORDER = 16;

function handle({ name, uuid: id }: Network): Buffer {
  return Buffer.concat([text(name), uuid(id)]);
}

/** libvirt's calls on networks. */
export class Networks {
  constructor(private readonly client: Client) {}

  active(): Promise<Network[]> {
    return this.list(ACTIVE);
  }

  inactive(): Promise<Network[]> {
    return this.list(INACTIVE);
  }

  async named(name: string): Promise<Network | undefined> {
    const reply = await this.client.call(Procedure.networkByName, text(name)).catch(ignoring(Code.noNetwork));
    return reply && { name: reply.text(), uuid: reply.uuid() };
  }

  /** What an active network runs with, unless `stored` is asked for. */
  async xml(network: Network, stored = false): Promise<Element> {
    return parseXml((await this.client.call(Procedure.networkXml, handle(network), u32(Number(stored)))).text());
  }

  async autostarts(network: Network): Promise<boolean> {
    return (await this.client.call(Procedure.networkAutostarts, handle(network))).u32() === 1;
  }

  async isPersistent(network: Network): Promise<boolean> {
    return (await this.client.call(Procedure.networkIsPersistent, handle(network))).u32() === 1;
  }

  /** Of one MAC, or of all. */
  async leases(network: Network, only?: string): Promise<Lease[]> {
    const mac = optional(only ? text(only) : undefined);
    const reply = await this.client.call(Procedure.dhcpLeases, handle(network), mac, u32(1), u32(0));
    return reply.list(() => {
      const [, expires, , holder = ""] = [
        reply.text(),
        reply.u64(),
        reply.u32(),
        reply.optionalText(),
        reply.optionalText(),
      ];
      const [address] = [reply.text(), reply.u32(), reply.optionalText(), reply.optionalText()];
      return { mac: only ?? holder, address, expires };
    });
  }

  async define(network: Element): Promise<void> {
    await this.client.call(Procedure.defineNetwork, text(serialise(network)));
  }

  async undefine(network: Network): Promise<void> {
    await this.client.call(Procedure.undefineNetwork, handle(network));
  }

  async start(network: Network): Promise<void> {
    await this.client.slowCall(2 * MINUTE, Procedure.startNetwork, handle(network));
  }

  async stop(network: Network): Promise<void> {
    await this.client.slowCall(2 * MINUTE, Procedure.stopNetwork, handle(network)).catch(ignoring(Code.wrongState));
  }

  async turnOnAutostart(network: Network): Promise<void> {
    await this.client.call(Procedure.setNetworkAutostart, handle(network), u32(1));
  }

  /** Adds or deletes one element, in what it runs with or in what is stored. */
  async update(
    network: Network,
    command: keyof typeof COMMANDS,
    section: keyof typeof SECTIONS,
    element: Element,
    where: number,
  ): Promise<void> {
    // Before libvirt 7.2, these two were swapped on the wire.
    const isInOrder = (await this.client.call(Procedure.supportsFeature, u32(HAS_CORRECT_ORDER))).u32() === 1;
    const what = [u32(COMMANDS[command]), u32(SECTIONS[section])];
    const rest = [u32(-1), text(serialise(element)), u32(where)];
    await this.client.call(Procedure.updateNetwork, handle(network), ...(isInOrder ? what : what.reverse()), ...rest);
  }

  private async list(which: number): Promise<Network[]> {
    const reply = await this.client.call(Procedure.listNetworks, u32(1), u32(which));
    return reply.list(() => ({ name: reply.text(), uuid: reply.uuid() }));
  }
}
