import type { Cluster } from "./cluster";
import type { Guest, Hardware, Vm } from "./model";

const LEASE_NETWORKS = ["198.51.100", "203.0.113", "192.0.2"];
const LEASES_PER_NETWORK = 200;

/** `address 192.0.2.5` in an interfaces file, or `192.0.2.5/24` in netplan and the like. Routes end in `.0/n`. */
const STATIC_ADDRESS = /(?<=\baddress\s+)(?:\d+\.){3}\d+|\b(?:\d+\.){3}[1-9]\d*(?=\/\d)/g;

export function guestOf(cluster: Cluster, vm: Vm): Guest {
  return { ...cluster.guests, ...vm.guest };
}

/** With no boot order, the firmware copes only while there is at most one virtio disk. */
export function findBootDisk({ bootDevices, disks }: Hardware): string | undefined {
  if (bootDevices.length > 0) return bootDevices.find((uuid) => disks.some((d) => d.uuid === uuid && d.bootable));
  if (disks.filter((disk) => disk.type === "VIRTIO_DISK").length > 1) return undefined;
  return disks.find((disk) => disk.bootable)?.uuid;
}

function isGuestUp(cluster: Cluster, vm: Vm): boolean {
  if (vm.run?.bootedFrom === undefined || vm.state === "PAUSED" || vm.state === "BLOCKED") return false;
  return cluster.timeline.now >= vm.run.since + (guestOf(cluster, vm).bootTime ?? cluster.timings.guestBoot);
}

export function isAgentUp(cluster: Cluster, vm: Vm): boolean {
  return isGuestUp(cluster, vm) && guestOf(cluster, vm).agent !== false;
}

/** Delivers an ACPI request, and says whether the guest acts on it. */
export function pressPowerButton(cluster: Cluster, vm: Vm): boolean {
  const { deaf, missesShutdowns = 0 } = guestOf(cluster, vm);
  if (missesShutdowns > 0) vm.guest.missesShutdowns = missesShutdowns - 1;
  const heard = isGuestUp(cluster, vm) && !deaf && missesShutdowns === 0;
  if (!heard) vm.history.push({ at: cluster.timeline.now, event: "shutdown-ignored" });
  return heard;
}

/** What the guest agent reports, by NIC. Static addresses in the cloud-init data go to the NICs in order. */
export function reportedAddresses(cluster: Cluster, vm: Vm): Map<string, string[]> {
  const { run } = vm;
  if (!run || !isAgentUp(cluster, vm)) return new Map();
  const { addresses } = guestOf(cluster, vm);
  const seed = `${vm.cloudInit?.metaData}\n${vm.cloudInit?.userData}`;
  const statics = [...new Set(seed.match(STATIC_ADDRESS))];
  return new Map(
    run.hardware.nics.map((nic, index) => [
      nic.uuid,
      addresses?.[index] ?? (nic.connected ? [statics[index] ?? lease(cluster, nic.macAddress)] : []),
    ]),
  );
}

/** The documentation ranges are small, so leases repeat after 600. */
function lease({ leases }: Cluster, mac: string): string {
  const network = LEASE_NETWORKS[Math.floor(leases.size / LEASES_PER_NETWORK) % LEASE_NETWORKS.length];
  const address = leases.get(mac) ?? `${network}.${50 + (leases.size % LEASES_PER_NETWORK)}`;
  leases.set(mac, address);
  return address;
}
