import { isDeepStrictEqual } from "node:util";
import ipaddr from "ipaddr.js";
import { messageOf, SteadyError } from "../../errors";
import { broken, type Problem, type Rule } from "../../schema/problem";
import type { HostResource, HostResourceDriver } from "../host-resource-contract";
import type { Settings, Value } from "../model";
import type { Host } from "./host";
import { editNetwork, ipElement, readNetwork } from "./network-xml";
import { Affect, type DomainName, XmlFlag } from "./rpc/domains";
import { Code, ignoring } from "./rpc/errors";
import type { Network } from "./rpc/networks";
import { missingBridge } from "./validate-stop";
import { all, type Element, ensure, first, parseXml, read, set } from "./xml";

/** The parts that a running network can change, each with the path to its elements. */
const LIVE_PARTS = [
  ["range", (network: Element): Element[] => all(ipElement(network, "ipv4"), "dhcp/range")],
  ["dnsHost", (network: Element): Element[] => all(network, "dns/host")],
] as const;

function refOf({ uuid, settings }: HostResource): Network {
  return { uuid, name: String(settings.name) };
}

function overlap(one: Value | undefined, other: Value | undefined): boolean {
  if (!one || !other) return false;
  const [[first, firstPrefix], [second, secondPrefix]] = [
    ipaddr.parseCIDR(String(one)),
    ipaddr.parseCIDR(String(other)),
  ];
  return first.match(second, Math.min(firstPrefix, secondPrefix));
}

export class HostNetworks implements HostResourceDriver {
  constructor(private readonly host: Host) {}

  async list(): Promise<HostResource[]> {
    const { networks } = this.host;
    const [active, inactive] = await Promise.all([networks.active(), networks.inactive()]);
    const describe = async (network: Network): Promise<HostResource> => {
      const [xml, autostart] = await Promise.all([networks.xml(network), networks.autostarts(network)]);
      return { uuid: network.uuid, settings: { ...readNetwork(xml), active: active.includes(network), autostart } };
    };
    const found = await Promise.all(
      [...active, ...inactive].map((each) => describe(each).catch(ignoring(Code.noNetwork))),
    );
    return found.filter((each) => each !== undefined);
  }

  async validate(wanted: HostResource, changed: string[]): Promise<Problem[]> {
    const listed = await this.list();
    const others = listed.filter(({ uuid, settings }) => uuid !== wanted.uuid && settings.active);
    const exists = listed.some(({ uuid }) => uuid === wanted.uuid);
    const edited = await this.edited(wanted, changed, exists);
    this.host.reservations.foresee(edited);

    const after = readNetwork(edited);
    const clash = (isBroken: (other: Settings) => boolean): string | undefined =>
      others.find(({ settings }) => isBroken(settings))?.settings.name?.toString();
    const subnets = (["ipv4", "ipv6"] as const).map((family): Rule => {
      const rival = clash((other) => overlap(after[family], other[family]));
      return [rival, family, `overlaps the network "${rival}". Choose another subnet`];
    });
    const owner = after.mode !== "bridge" && after.bridge && clash(({ bridge }) => bridge === after.bridge);
    const isMissing = after.mode === "bridge" && (await missingBridge(this.host, [String(after.bridge)]));
    return broken([
      ...subnets,
      [owner, "bridge", `is that of the network "${String(owner)}". Choose another name, or leave it out`],
      [isMissing, "bridge", `the host has no bridge "${String(after.bridge)}". Make it there first`],
    ]);
  }

  async apply(wanted: HostResource, changed: string[], restart: boolean): Promise<void> {
    const { networks } = this.host;
    const network = refOf(wanted);
    const { settings: found } = (await this.list()).find(({ uuid }) => uuid === wanted.uuid) ?? {};
    const before = found && (await networks.xml(network));
    const after = await this.edited(wanted, changed, found !== undefined);
    // What is stored follows what runs, so that one look shows both.
    await networks.define(after);
    await networks.turnOnAutostart(network);
    if (!found?.active || !before) return networks.start(network);
    if (!restart) return this.changeLive(network, before, after);

    await networks.stop(network);
    try {
      await networks.start(network);
    } catch (error) {
      await networks.define(before);
      await networks.start(network);
      throw new SteadyError("refused", `${messageOf(error)} The network runs on its old settings.`);
    }
  }

  async usersOf(resource: HostResource, which: "all" | "running"): Promise<string[]> {
    const { domains } = this.host;
    const isOnIt = (domain: Element | undefined): boolean =>
      all(domain, "devices/interface").some((nic) => read(nic, "source@network") === resource.settings.name);
    const usesOf = async ({ name, uuid }: DomainName): Promise<string[]> => {
      const vm = `VM ${JSON.stringify(name)}`;
      const live = parseXml(await domains.xml(uuid, XmlFlag.live));
      if (which === "running") return live.hasAttribute("id") && isOnIt(live) ? [vm] : [];
      if (isOnIt(live) || isOnIt(parseXml(await domains.xml(uuid, XmlFlag.inactive)))) return [vm];
      const snapshots = (await domains.snapshots(uuid)).map(parseXml).filter((each) => isOnIt(first(each, "domain")));
      return snapshots.map((each) => `snapshot ${JSON.stringify(read(each, "name"))} of ${vm}`);
    };
    const found = await Promise.all((await domains.list()).map((each) => usesOf(each).catch(ignoring(Code.noDomain))));
    return found.flatMap((uses) => uses ?? []).sort();
  }

  /** It is stopped first. The other way round, a failure would leave a network that nothing starts again. */
  async delete(resource: HostResource): Promise<void> {
    const { networks } = this.host;
    await networks.stop(refOf(resource)).catch(ignoring(Code.noNetwork));
    await networks.undefine(refOf(resource)).catch(ignoring(Code.noNetwork));
  }

  private async edited(wanted: HostResource, changed: string[], exists: boolean): Promise<Element> {
    const network = exists ? await this.host.networks.xml(refOf(wanted)) : parseXml("<network/>");
    set(ensure(network, "name"), {}, String(wanted.settings.name));
    set(ensure(network, "uuid"), {}, wanted.uuid);
    editNetwork(
      network,
      wanted.settings,
      changed.filter((key) => wanted.settings[key] !== undefined),
    );
    return network;
  }

  private async changeLive(network: Network, before: Element, after: Element): Promise<void> {
    const { networks } = this.host;
    const [had, has] = [readNetwork(before), readNetwork(after)];
    for (const [section, elementsOf] of LIVE_PARTS) {
      const key = section === "range" ? "dhcp" : "dns.hosts";
      if (isDeepStrictEqual(had[key], has[key])) continue;
      for (const element of elementsOf(before)) await networks.update(network, "delete", section, element, Affect.live);
      for (const element of elementsOf(after)) await networks.update(network, "add", section, element, Affect.live);
    }
  }
}
