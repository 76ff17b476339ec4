import type { Clock } from "../../time";
import type { Driver, VmDriver } from "../contract";
import { Addresses } from "./addresses";
import { Application } from "./apply";
import type { LibvirtConnection } from "./connection";
import { create, draft } from "./create";
import { declarable } from "./declarable";
import { destroy, eraseLeftovers, usersOfLeftover, validateDestroy } from "./erasure";
import { bringOnline, online } from "./guest-agent";
import { Host } from "./host";
import { HostNetworks } from "./host-networks";
import { HostPools } from "./host-pools";
import { Images } from "./images";
import { inventoryOf } from "./inventory";
import { Isos } from "./isos";
import { LastRuns } from "./last-run";
import { RECORD } from "./metadata";
import { completeNotes } from "./notes";
import { type Domain, list, observe } from "./observe";
import { startAgain } from "./restart";
import { Client } from "./rpc/client";
import { Code, ignoring } from "./rpc/errors";
import { rules } from "./rules";
import { Snapshots } from "./snapshot-driver";
import { findDomains, type LibvirtSource, resolveSource } from "./sources";
import { survey } from "./survey";
import { validate } from "./validate";
import { validateStop } from "./validate-stop";
import { Volumes } from "./volumes";

export function openLibvirt(connection: LibvirtConnection, clock: Clock): Driver<Domain, LibvirtSource> {
  const client = new Client(connection, clock);
  const host = new Host(client);
  // Pools identify the host. Without SMBIOS, its own UUID changes at each start, and its name may be "localhost".
  const poolUuids = async (): Promise<string[]> => (await host.storage.pools(true)).map(({ uuid }) => uuid).sort();
  return {
    label: client.label,
    identity: async () => [await host.name(), ...(await poolUuids()).slice(0, 8)].join(" "),
    async recognises(identity) {
      const [name, ...pools] = identity.split(" ");
      return pools.length > 0 ? (await poolUuids()).some((uuid) => pools.includes(uuid)) : name === (await host.name());
    },
    vms: vmDriver(host),
    images: new Images(host),
    isos: new Isos(host),
    inventory: inventoryOf(host),
    hostResources: { network: new HostNetworks(host), pool: new HostPools(host) },
    survey: () => survey(host),
    close: () => client.close(),
  };
}

function vmDriver(host: Host): VmDriver<Domain, LibvirtSource> {
  const { domains, client } = host;
  const volumes = new Volumes(host);
  const addresses = new Addresses(host);
  const lastRuns = new LastRuns(domains);
  const askedBefore = new Set<string>();

  return {
    ...rules,
    snapshots: new Snapshots(host),
    observe: ({ uuid, stored }) => observe(host, uuid, stored?.disks),
    declarable: (vm) => declarable(host, vm),
    find: (nameOrId) => findDomains(host, nameOrId),
    list: () => list(host),
    resolveSource: (query) => resolveSource(host, query),
    draft: (request) => draft(host, request),
    validate: (vm, changes) => validate(host, vm, changes),
    create: (request, unfinished, reporter) => create(host, volumes, request, unfinished, reporter),

    async writeRecord(vm, record, { borrowed, begun } = {}) {
      if (record && !borrowed) await completeNotes(host, vm, begun);
      await domains.setMetadata(vm.uuid, RECORD, record && `<${RECORD.tag}>${record}</${RECORD.tag}>`);
    },
    async prepare(vm, change, reporter) {
      await volumes.forSwap(vm, change, reporter);
    },
    apply: (vm, changes, when, reporter) => new Application(host, volumes, vm, reporter).run(changes, when),
    usersOf: (vm, leftover, options) => usersOfLeftover(host, vm, leftover, options?.toErase),
    erase(vm, leftovers) {
      volumes.forget(vm, leftovers);
      return eraseLeftovers(host, vm, leftovers);
    },

    validateStop: (vm, stop) => validateStop(host, vm, stop),
    async start(vm) {
      const justStopped = askedBefore.delete(vm.uuid);
      await (justStopped ? startAgain(host, vm.uuid) : domains.start(vm.uuid));
      await addresses.noteStart(vm);
    },
    startAsItRan: (vm) => lastRuns.start(vm),
    resume: (vm) =>
      vm.power === "saved" ? domains.start(vm.uuid) : domains.resume(vm.uuid, vm.asleep ? "sleep" : "pause"),
    async requestShutdown(vm) {
      if (!askedBefore.has(vm.uuid)) await lastRuns.note(vm);
      await domains.shutdown(vm.uuid, "button").catch(ignoring(Code.wrongState));
      // For a guest that ignores the button. The call lasts as long as the shutdown does, so nobody waits for it.
      if (askedBefore.has(vm.uuid) && vm.plugs.agent) domains.shutdown(vm.uuid, "agent").catch(() => {});
      askedBefore.add(vm.uuid);
    },
    async forceOff({ uuid }) {
      await domains.destroy(uuid).catch(ignoring(Code.wrongState));
    },
    nextEvent: ({ uuid }, signal) => client.nextLifecycleEvent(uuid, signal),
    online: (vm) => online(host, vm),
    bringOnline: (vm) => bringOnline(host, vm),
    addresses: (vm) => addresses.of(vm),

    validateDestroy: (vm, ours, leftovers) => validateDestroy(host, vm, { ours, leftovers }),
    destroy: (vm, ours, reporter, leftovers = []) => destroy(host, vm, { ours, leftovers }, reporter),
  };
}
