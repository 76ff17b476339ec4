import type { Host } from "./host";
import type { Domain } from "./observe";
import { ignoringRefusal } from "./rpc/errors";
import type { Lease } from "./rpc/networks";

/** A guest's addresses: from its agent if that is up, else from libvirt's DHCP leases, else from the host's ARP table. */
export class Addresses {
  /** The leases from before we started each VM. A lease lasts an hour, so these are ignored until they are renewed. */
  private readonly stale = new Map<string, Lease[]>();

  constructor(private readonly host: Host) {}

  async noteStart(vm: Domain): Promise<void> {
    this.stale.set(vm.uuid, await this.leasesOf(vm).catch(() => []));
  }

  async of(vm: Domain): Promise<Record<string, string[]>> {
    const { domains } = this.host;
    const fromAgent = vm.plugs.agent && (await domains.addresses(vm.uuid, "agent").catch(ignoringRefusal));
    if (fromAgent) return fromAgent;

    const stale = this.stale.get(vm.uuid) ?? [];
    const isFresh = (lease: Lease): boolean =>
      !stale.some(({ address, expires }) => address === lease.address && expires === lease.expires);
    const leases = await this.leasesOf(vm);
    const found = (leases.length === 0 && (await domains.addresses(vm.uuid, "arp").catch(ignoringRefusal))) || {};
    for (const { mac, address } of leases.filter(isFresh).sort((one, other) => other.expires - one.expires))
      (found[mac] ??= []).push(address);
    return found;
  }

  private async leasesOf({ running, stored }: Domain): Promise<Lease[]> {
    const nics = (running ?? stored).nics.filter(({ settings }) => settings.network);
    const networks = nics.length > 0 ? await this.host.networks.active() : [];
    const lookUps = nics.flatMap(({ mac, settings }) =>
      networks
        .filter(({ name }) => name === settings.network)
        .map((network) => this.host.networks.leases(network, mac)),
    );
    return (await Promise.all(lookUps)).flat();
  }
}
