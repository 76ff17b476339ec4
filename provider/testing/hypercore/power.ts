import type { Cluster } from "./cluster";
import { Refusal } from "./failures";
import { findBootDisk, guestOf, pressPowerButton } from "./guest";
import { type ClusterNode, type Hardware, MiB, type Vm } from "./model";

type How = "graceful" | "forced";

export function memoryInUse(cluster: Cluster, node: ClusterNode): number {
  let used = 0;
  for (const { run } of cluster.vms.values()) if (run?.nodeUUID === node.uuid) used += run.hardware.mem;
  return used;
}

export function hasRoom(cluster: Cluster, node: ClusterNode, mem: number): boolean {
  return memoryInUse(cluster, node) + mem <= node.memSize;
}

function chooseNode(cluster: Cluster, vm: Vm): ClusterNode | undefined {
  const { strictAffinity, preferredNodeUUID, backupNodeUUID } = vm.stored.affinityStrategy;
  const others = strictAffinity ? [] : [vm.lastNodeUUID, ...cluster.nodes.map((node) => node.uuid)];
  return [preferredNodeUUID, backupNodeUUID, ...others]
    .map((uuid) => cluster.nodes.find((node) => node.uuid === uuid))
    .find((node) => node && hasRoom(cluster, node, vm.stored.mem));
}

export function startObstacle(cluster: Cluster, vm: Vm): string | undefined {
  const { numVCPU, mem, machineType, disks, affinityStrategy: affinity } = vm.stored;
  const lacks = (type: string): boolean => !disks.some((disk) => disk.type === type);
  if (vm.sourceVirDomainUUID) return "It is a replica";
  if (numVCPU === 0) return "It has no CPUs";
  if (mem === 0 || (cluster.behaviour.needsWholeMiB && mem % MiB !== 0)) return "Its memory size is invalid";
  if (/uefi|^scale-8\.10$/.test(machineType) && lacks("NVRAM")) return "It has no NVRAM device";
  if (machineType.includes("tpm") && lacks("VTPM")) return "It has no VTPM device";
  if (affinity.strictAffinity && !affinity.preferredNodeUUID && !affinity.backupNodeUUID) return "No node is allowed";
  if (!chooseNode(cluster, vm)) return "Not enough free memory";
  for (const obstacle of cluster.startObstacles) {
    const reason = obstacle(vm);
    if (reason !== undefined) return reason;
  }
  return undefined;
}

export function failStart(cluster: Cluster, vm: Vm, reason: string): Refusal {
  vm.history.push({ at: cluster.timeline.now, event: "start-failed", reason });
  return new Refusal("Unable to start VM '%@': %@", [vm.stored.name, reason]);
}

function storedHardware(vm: Vm): Hardware {
  const { numVCPU, mem, machineType, operatingSystem, cpuType, bootDevices, disks, nics } = vm.stored;
  return structuredClone({ numVCPU, mem, machineType, operatingSystem, cpuType, bootDevices, disks, nics });
}

function beginRun(cluster: Cluster, vm: Vm, hardware: Hardware, nodeUUID: string): void {
  vm.run = { hardware, nodeUUID, since: cluster.timeline.now, bootedFrom: findBootDisk(hardware), stopping: false };
  vm.state = vm.desiredDisposition = "RUNNING";
  vm.lastNodeUUID = nodeUUID;
}

/** A cold start, or a resume if the VM is paused. Throws a `Refusal` if it can't start. */
export function powerOn(cluster: Cluster, vm: Vm): void {
  if (vm.state === "PAUSED") vm.state = vm.desiredDisposition = "RUNNING";
  if (vm.run) return;
  const reason = startObstacle(cluster, vm);
  if (reason !== undefined) throw failStart(cluster, vm, reason);
  beginRun(cluster, vm, storedHardware(vm), chooseNode(cluster, vm)?.uuid ?? "");
  // The vendor's tests show that a VM which runs has an affinity that nobody gave it. This is our guess at which.
  const affinity = vm.stored.affinityStrategy;
  if (!affinity.strictAffinity) affinity.preferredNodeUUID ||= vm.lastNodeUUID;
  vm.history.push({ at: cluster.timeline.now, event: "boot" });
}

export function powerOff(cluster: Cluster, vm: Vm, how: How): void {
  if (vm.run) vm.history.push({ at: cluster.timeline.now, event: "stop", how });
  vm.run = undefined;
  vm.state = vm.desiredDisposition = "SHUTOFF";
}

/** `desiredDisposition` stays RUNNING, which is why it says nothing about power. */
export function crash(cluster: Cluster, vm: Vm): void {
  vm.history.push({ at: cluster.timeline.now, event: "crash" });
  vm.run = undefined;
  vm.state = "CRASHED";
}

export function reboot(cluster: Cluster, vm: Vm, how: How): void {
  if (!vm.run) return;
  const hardware = cluster.behaviour.rebootAppliesSettings ? storedHardware(vm) : vm.run.hardware;
  beginRun(cluster, vm, hardware, vm.run.nodeUUID);
  vm.history.push({ at: cluster.timeline.now, event: "reboot", how });
}

export function requestShutdown(cluster: Cluster, vm: Vm): void {
  const { run } = vm;
  if (!run || run.stopping) return;
  if (cluster.behaviour.shutdownSetsDisposition) vm.desiredDisposition = "SHUTOFF";
  if (!pressPowerButton(cluster, vm)) return;
  run.stopping = true;
  vm.state = cluster.behaviour.stateWhileStopping;
  cluster.timeline.after(guestOf(cluster, vm).shutdownTime ?? cluster.timings.guestShutdown, () => {
    if (vm.run === run) powerOff(cluster, vm, "graceful");
  });
}
