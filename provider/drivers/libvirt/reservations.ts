import { isForGuests } from "../../schema/network";
import { type Clock, formatDuration, SECOND } from "../../time";
import { type Listing, listings } from "../listing";
import type { Nic } from "../model";
import { nicElements } from "./devices";
import { ipElement, subnetOf } from "./network-xml";
import { Affect } from "./rpc/domains";
import { Code, ignoring, ignoringRefusal } from "./rpc/errors";
import type { Network, Networks } from "./rpc/networks";
import { all, type Element, parseXml, read, set } from "./xml";

// The addresses that a network's DHCP keeps for NICs. A VM's notes list those that we made, which go with their NIC.

export const RESERVE = "libvirt.reserve";

export interface Reservation {
  network: string;
  mac: string;
  ip: string;
}

export function reservationOf(nic: Nic | undefined): Reservation[] {
  const { network = "default", [RESERVE]: ip } = nic?.settings ?? {};
  return nic && ip ? [{ network: String(network), mac: nic.mac, ip: String(ip) }] : [];
}

function entriesIn(network: Element | undefined): Element[] {
  return all(ipElement(network, "ipv4"), "dhcp/host");
}

export class Reservations {
  private readonly definitions: (name: string) => Listing<Element | undefined>;
  /** The networks that this run is about to make or change, as they will be. */
  private readonly foreseen = new Map<string, Element>();
  /** The name of the VM that asked first in this run, by network and address. */
  private readonly claims = new Map<string, string>();

  constructor(
    private readonly networks: Networks,
    private readonly clock: Clock,
  ) {
    this.definitions = listings(clock, async (name) => {
      const network = await networks.named(name);
      return network && networks.xml(network).catch(ignoring(Code.noNetwork));
    });
  }

  foresee(network: Element): void {
    this.foreseen.set(read(network, "name") ?? "", network);
  }

  /** Those that the networks have for the NICs of a domain, by MAC. */
  async of(domain: Element, fresh: boolean): Promise<Map<string, string>> {
    const found = nicElements(domain).map(async (nic): Promise<[string, string][]> => {
      const [name, mac = ""] = [read(nic, "source@network"), read(nic, "mac@address")];
      const entries = name ? entriesIn(await this.definitions(name).get(fresh)) : [];
      const ip = read(
        entries.find((entry) => read(entry, "@mac")?.toLowerCase() === mac),
        "@ip",
      );
      return ip ? [[mac, ip]] : [];
    });
    return new Map((await Promise.all(found)).flat());
  }

  /** Gives the other VM of this run that wants the same address, if there is one. */
  claim({ network, ip }: Reservation, vm: string): string | undefined {
    const first = this.claims.get(`${network} ${ip}`) ?? vm;
    this.claims.set(`${network} ${ip}`, first);
    return first === vm ? undefined : first;
  }

  async has({ network, mac }: Reservation): Promise<boolean> {
    const entries = entriesIn(await this.definitions(network).fresh());
    return entries.some((entry) => read(entry, "@mac")?.toLowerCase() === mac);
  }

  /** `ownMacs` are the VM's own, before and after the change. */
  async problemWith({ network: name, ip }: Reservation, ownMacs: string[]): Promise<string | undefined> {
    const xml = this.foreseen.get(name) ?? (await this.definitions(name).fresh());
    if (!xml) return undefined;
    const subnet = subnetOf(ipElement(xml, "ipv4"));
    if (!subnet) return `the network "${name}" has no IPv4 addresses of its own to hand out`;
    if (!isForGuests(ip, subnet))
      return `${ip} is not among the addresses for guests on the network "${name}", ${subnet}`;
    const keptFor = read(
      entriesIn(xml).find((entry) => read(entry, "@ip") === ip),
      "@mac",
    )?.toLowerCase();
    if (keptFor && !ownMacs.includes(keptFor))
      return `the network "${name}" keeps ${ip} for ${keptFor}. Choose another address`;

    const network = await this.networks.named(name);
    const leases = (network && (await this.networks.leases(network).catch(ignoringRefusal))) ?? [];
    const lease = leases.find(({ address, mac }) => address === ip && !ownMacs.includes(mac));
    const left = lease && formatDuration(Math.max(lease.expires * SECOND - this.clock.now(), SECOND));
    return (
      lease &&
      `${ip} is leased to ${lease.mac} for ${left} more, so the guest would get another. Choose another address`
    );
  }

  /** It takes the place of any other for this MAC. */
  async add({ network: name, mac, ip }: Reservation): Promise<void> {
    await this.inEachConfig(name, async (network, entries, where) => {
      const earlier = entries.find((entry) => read(entry, "@mac")?.toLowerCase() === mac);
      if (read(earlier, "@ip") === ip) return;
      if (earlier) await this.networks.update(network, "delete", "reservation", earlier, where);
      await this.networks.update(
        network,
        "add",
        "reservation",
        set(earlier ?? parseXml("<host/>"), { mac, ip }),
        where,
      );
    });
  }

  async remove({ network: name, mac, ip }: Reservation): Promise<void> {
    await this.inEachConfig(name, async (network, entries, where) => {
      const entry = entries.find((each) => read(each, "@mac")?.toLowerCase() === mac && read(each, "@ip") === ip);
      if (entry) await this.networks.update(network, "delete", "reservation", entry, where);
    });
  }

  /** What is stored comes first, since a look shows what runs. A network may be transient or inactive, and so lack one. */
  private async inEachConfig(
    name: string,
    edit: (network: Network, entries: Element[], where: number) => Promise<void>,
  ): Promise<void> {
    const network = await this.networks.named(name);
    if (!network) return;
    const [isPersistent, active] = await Promise.all([this.networks.isPersistent(network), this.networks.active()]);
    if (isPersistent) await edit(network, entriesIn(await this.networks.xml(network, true)), Affect.config);
    if (active.some(({ uuid }) => uuid === network.uuid))
      await edit(network, entriesIn(await this.networks.xml(network)), Affect.live);
  }
}
