import type { Clock } from "../../time";
import type { Driver, VmDriver } from "../contract";
import { apply } from "./apply";
import { Cluster } from "./cluster";
import type { ProxmoxConnection } from "./connection";
import { create, draft } from "./create";
import { declarable } from "./declarable";
import { prepareBootDisk } from "./delivery";
import { destroy, validateDestroy } from "./destroy";
import { Editor, retryWhileBusy, writeRecord } from "./editor";
import { bringOnline, online } from "./guest-agent";
import { Images } from "./images";
import { inventoryOf } from "./inventory";
import { Isos } from "./isos";
import { erase, usersOf } from "./leftovers";
import { crowdedNotes } from "./notes-room";
import { find, list, observe, type ProxmoxVm } from "./observe";
import { withOutsideSettings } from "./outside-settings";
import { Power } from "./power";
import { rules } from "./rules";
import { Snapshots } from "./snapshot-driver";
import { type ProxmoxSource, resolveSource } from "./sources";
import { survey } from "./survey";
import { Tokens } from "./tokens";
import { validate } from "./validate";
import { validateStop } from "./validate-stop";

export function openProxmox(connection: ProxmoxConnection, clock: Clock): Driver<ProxmoxVm, ProxmoxSource> {
  const cluster = new Cluster(connection, clock);
  return {
    label: cluster.api.label,
    identity: () => cluster.identity(),
    vms: vmDriver(cluster),
    images: new Images(cluster),
    isos: new Isos(cluster),
    inventory: inventoryOf(cluster),
    tokens: new Tokens(cluster.api),
    survey: () => survey(cluster),
    close: async () => cluster.api.close(),
  };
}

function vmDriver(cluster: Cluster): VmDriver<ProxmoxVm, ProxmoxSource> {
  const power = new Power(cluster);
  return {
    ...rules,
    snapshots: new Snapshots(cluster),
    async observe(earlier) {
      const vm = await observe(cluster, earlier);
      return vm && withOutsideSettings(cluster, vm, Object.keys(earlier.stored?.settings ?? {}));
    },
    withSettings: (vm, keys) => withOutsideSettings(cluster, vm, keys),
    declarable: (vm) => declarable(cluster, vm),
    find: (nameOrId, options) => find(cluster, nameOrId, options),
    list: () => list(cluster),
    resolveSource: (query) => resolveSource(cluster, query),
    draft: (request) => draft(cluster, request),
    validate: (vm, changes) => validate(cluster, vm, changes),
    create: (request, unfinished, reporter) => create(cluster, request, unfinished, reporter),

    writeRecord: (vm, record) => writeRecord(cluster, vm, record),
    hasRoomForRecord: (vm) => crowdedNotes(vm, []).length === 0,
    async prepare(vm, change, reporter) {
      if (change.kind === "reimage") await prepareBootDisk(await Editor.open(cluster, vm, reporter), change);
    },
    apply: (vm, changes, when, reporter) => apply(cluster, vm, changes, when, reporter),
    usersOf: (vm, leftover) => retryWhileBusy(cluster, () => usersOf(cluster, vm, leftover)),
    erase: (vm, leftovers, reporter) => retryWhileBusy(cluster, () => erase(cluster, vm, leftovers, reporter)),

    validateStop: (vm, stop) => validateStop(cluster, vm, stop),
    start: (vm, reporter) => power.start(vm, reporter),
    resume: (vm, reporter) => power.resume(vm, reporter),
    requestShutdown: (vm, forcedAfter) => power.requestShutdown(vm, forcedAfter),
    handOverRestart: (vm, timeout) => power.handOverRestart(vm, timeout),
    callOffRestart: (vm) => cluster.tasks.abort(vm, "qmreboot"),
    forceOff: (vm) => power.forceOff(vm),
    online: (vm) => online(cluster, vm),
    bringOnline: (vm) => bringOnline(cluster, vm),
    addresses: (vm) => power.addresses(vm),

    awaitDeletion: (vm) => cluster.tasks.idle(vm, undefined, /^qmdestroy$/),
    validateDestroy: (vm, ours, leftovers) => validateDestroy(cluster, vm, ours, leftovers),
    destroy: (vm, ours, reporter, leftovers) => destroy(cluster, vm, ours, reporter, leftovers),
  };
}
