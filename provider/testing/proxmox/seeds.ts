import { randomUUID } from "node:crypto";
import type { Cluster } from "./cluster";
import { storedValue } from "./config-write";
import { defaultBootOrder, drivesIn, isOnStorage } from "./devices";
import { blankImageFor, makeBaseVolumes, storedDrive } from "./disks";
import type { GuestBehaviour } from "./guest";
import { installDevicesOf } from "./hardware";
import { powerOn } from "./power";
import { Vm } from "./vm";

export interface VmSeed {
  name: string;
  /** Default: the lowest free id. */
  vmid?: number;
  node?: string;
  /** It is made if need be. */
  pool?: string;
  template?: boolean;
  running?: boolean;
  /** Where its disks go. */
  storage?: string;
  /**
   * Departures from 1 core, 1 GiB, the agent, one NIC, an 8 GiB `scsi0` and a cloud-init drive in `ide2`.
   * `storage:32` makes a disk, and null leaves a key out. The node gets the block devices and PCI addresses named here.
   */
  config?: Record<string, string | number | null>;
  guest?: Partial<GuestBehaviour>;
}

export function seedVm(cluster: Cluster, seed: VmSeed & { node: string; storage: string }): Vm {
  const { name, node, storage, pool, vmid = cluster.freeVmid() } = seed;
  if (cluster.vms.has(vmid)) throw new Error(`VM ${vmid} already exists.`);
  const settings: VmSeed["config"] = {
    name,
    cores: 1,
    memory: 1024,
    agent: 1,
    ostype: "l26",
    scsihw: "virtio-scsi-single",
    net0: `virtio,bridge=${cluster.node(node).bridges[0]}`,
    scsi0: `${storage}:8`,
    ide2: `${storage}:cloudinit`,
    smbios1: `uuid=${randomUUID()}`,
    vmgenid: randomUUID(),
    template: seed.template ? 1 : null,
    ...seed.config,
  };
  const vm = new Vm(vmid, node, {});
  for (const [key, value] of Object.entries(settings))
    if (value !== null) vm.write(key, storedValue(key, String(value)));
  for (const [key, drive] of drivesIn(vm.config).filter(([, { file }]) => isOnStorage(file))) {
    const store = cluster.storeOf(node, drive.file);
    const blank = blankImageFor(store, vmid, key, drive);
    if (blank)
      vm.write(
        key,
        storedDrive(drive, store.allocate({ ...blank, content: key === "scsi0" ? `os:${name}` : "blank" })),
      );
  }
  installDevicesOf(cluster.node(node), vm.config);
  vm.config.boot ??= defaultBootOrder(vm.config);
  if (vm.isTemplate) makeBaseVolumes(cluster, vm);
  if (pool && !cluster.pools.has(pool)) cluster.pools.set(pool, { storages: new Set() });
  Object.assign(vm, { pool, guest: { ...seed.guest } });
  if (seed.running) powerOn(cluster, vm, cluster.inline);
  cluster.vms.set(vmid, vm);
  cluster.board.report(vm);
  return vm;
}
