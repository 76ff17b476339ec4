import type { Cluster } from "./cluster";
import { agentEnabled, CUSTOM_CLOUD_INIT, maxCpus, memoryMib, memoryModules } from "./config-schema";
import { drivesIn, isCloudInit, isOnStorage, nicsIn, NO_TRUNKS } from "./devices";
import { cloudInitImage } from "./disks";
import { fail } from "./errors";
import { claimHostDevices, missingDisks } from "./hardware";
import { within } from "./locks";
import { checkMachineRuns } from "./machine";
import { applyPending, buildCloudInitDrive } from "./pending";
import { parseProperties, type Values } from "./schema";
import { kindOf } from "./storage";
import type { Worker } from "./tasks";
import { QemuProcess, type PowerEvent, type Vm } from "./vm";

export interface StopRequest {
  /** Ask the guest first, for this many seconds. Without it the plug is pulled. */
  grace?: number;
  /** Pull the plug when the grace runs out. */
  force?: boolean;
  skipLock?: boolean;
}

export function record(cluster: Cluster, vm: Vm, event: PowerEvent["event"]): void {
  vm.history.push({ time: cluster.now(), event, node: vm.node, config: { ...vm.config } });
}

export function agentAnswers(cluster: Cluster, vm: Vm): boolean {
  return agentEnabled(vm.config) && cluster.hasBooted(vm) && cluster.guestOf(vm).agent !== false;
}

/** Applies what is staged, even if the start then fails, and starts QEMU. */
export function powerOn(cluster: Cluster, vm: Vm, worker: Worker): void {
  if (vm.isTemplate) fail("you can't start a vm if it's a template");
  if (vm.process) fail(`VM ${vm.vmid} already running`);
  const waking = vm.config.lock === "suspended";
  if (!waking) applyPending(cluster, vm);
  try {
    replaceLostCloudInitVolume(cluster, vm);
    checkStartable(cluster, vm, worker);
  } catch (error) {
    record(cluster, vm, "failed-start");
    throw error;
  }
  if (waking) delete vm.config.lock;
  if (buildCloudInitDrive(vm)) worker.print("generating cloud-init ISO");
  vm.process = new QemuProcess(cluster.nextPid(), cluster.now(), { ...vm.config }, vm.cloudInitDrive ?? {});
  vm.process.pci = claimHostDevices(cluster, vm, cluster.node(vm.node));
  record(cluster, vm, "start");
}

/** As `commit_cloudinit_disk` does. A rollback brings back a drive whose volume was freed. */
function replaceLostCloudInitVolume(cluster: Cluster, { config, node, vmid }: Vm): void {
  for (const [, { file }] of drivesIn(config).filter(([, drive]) => isCloudInit(drive))) {
    const store = cluster.storeOf(node, file);
    const format = /\.(\w+)$/.exec(file)?.[1];
    if (!store.options.disabled && !store.find(file)) store.allocate(cloudInitImage(vmid, format));
  }
}

export function checkStartable(cluster: Cluster, vm: Vm, worker: Worker, nodeName = vm.node): void {
  const { config, vmid } = vm;
  const node = cluster.node(nodeName);
  const qemuFails = (cause: string): never => {
    worker.print(cause);
    return fail("start failed: QEMU exited with code 1");
  };

  if (config.hookscript && !cluster.storeOf(vm.node, config.hookscript).find(config.hookscript))
    fail(`hookscript error for ${vmid} on pre-start: script '${config.hookscript}' does not exist`);
  const snippets = Object.values(parseProperties(config.cicustom, CUSTOM_CLOUD_INIT));
  const volids = [...snippets, ...drivesIn(config).map(([, drive]) => drive.file)];
  for (const volid of volids.filter(isOnStorage)) {
    const store = cluster.storeOf(vm.node, volid);
    if (store.options.disabled) fail(`storage '${store.name}' is disabled`);
    store.get(volid);
  }
  for (const [, { file }] of drivesIn(config).filter(([, drive]) => isOnStorage(drive.file))) {
    const { name, content } = cluster.storeOf(vm.node, file);
    if (!content.includes(kindOf(file))) fail(`storage '${name}' does not support content-type '${kindOf(file)}'`);
  }
  checkMachineRuns(config, cluster.qemu, nodeName);
  if (config.kvm !== "0" && !node.kvm) {
    fail("KVM virtualisation configured, but not available. Either disable in VM configuration or enable in BIOS.");
  }
  if (maxCpus(config) > node.cpus) fail(`MAX ${node.cpus} vcpus allowed per VM on this node`);
  if (config.hotplug?.includes("memory")) checkPluggableMemory(config);
  claimHostDevices(cluster, vm, node);
  for (const path of missingDisks(node, config)) qemuFails(`kvm: Could not open '${path}': No such file or directory`);
  for (const [key, { bridge, trunks }] of nicsIn(config)) {
    if (!bridge) worker.warn(`Interface 'tap${vmid}i${key.slice("net".length)}' not attached to any bridge.`);
    else if (!node.bridges.includes(bridge))
      (cluster.version === "9.2" ? fail : qemuFails)(`bridge '${bridge}' does not exist`);
    else if (trunks && !node.vlanAware) qemuFails(NO_TRUNKS);
  }
  if (Number(config.vcpus ?? 0) > maxCpus(config)) {
    qemuFails("kvm: Invalid CPU topology: maxcpus must be equal to or greater than smp");
  }
  if (memoryMib(config) > node.memoryMib) qemuFails("kvm: cannot set up guest memory 'pc.ram': Cannot allocate memory");
  const scripted = vm.startFailures.shift();
  if (scripted) qemuFails(scripted);
  for (const obstacle of cluster.startObstacles) {
    const complaint = obstacle({ ...config }, vmid);
    if (complaint) qemuFails(complaint);
  }
}

function checkPluggableMemory(config: Values): void {
  const memory = memoryMib(config);
  if (config.numa !== "1") fail("NUMA needs to be enabled for memory hotplug");
  if (Object.keys(config).some((key) => /^numa\d$/.test(key)))
    fail("cannot enable memory hotplugging with custom NUMA topology");
  if (memory < 1024) fail("minimum memory must be 1024MB");
  const { total, last } = memoryModules(memory);
  if (total !== memory) fail(`memory size (${memory}) must be aligned to ${last} for hotplugging`);
}

/** Ends QEMU and nothing more: staged changes stay staged. */
export function powerOff(cluster: Cluster, vm: Vm, event: "shutdown" | "stop" | "crash" | "hibernate"): void {
  if (!vm.process) return;
  vm.process.exit();
  vm.process = undefined;
  record(cluster, vm, event);
}

/** The guest boots again inside the same QEMU, so nothing staged applies. */
export function reset(cluster: Cluster, vm: Vm): void {
  if (!vm.process) return;
  vm.process.bootedFrom = cluster.now();
  vm.process.cloudInit = vm.cloudInitDrive ?? {};
  record(cluster, vm, "reset");
}

export function setPaused(cluster: Cluster, vm: Vm, paused: boolean): void {
  if (!vm.process || vm.process.paused === paused) return;
  vm.process.paused = paused;
  record(cluster, vm, paused ? "pause" : "resume");
}

/** A backup of a VM that is off starts a QEMU whose guest never runs, and ends it afterwards. Returns that end. */
export function beginBackup(cluster: Cluster, vm: Vm): () => void {
  if (!vm.process) {
    applyPending(cluster, vm);
    vm.process = new QemuProcess(cluster.nextPid(), cluster.now(), { ...vm.config }, vm.cloudInitDrive ?? {});
    Object.assign(vm.process, { paused: true, state: "prelaunch" });
  }
  vm.write("lock", "backup");
  return () => {
    vm.write("lock", undefined);
    if (vm.process?.state !== "prelaunch") return;
    vm.process.exit();
    vm.process = undefined;
  };
}

/** A start during a backup lets the guest run in the QEMU that is there. */
function resumeInBackup(cluster: Cluster, vm: Vm, process: QemuProcess): void {
  if (process.state !== "prelaunch") return setPaused(cluster, vm, false);
  Object.assign(process, { paused: false, state: undefined, bootedFrom: cluster.now() });
  record(cluster, vm, "start");
}

/** The work of a start task. */
export async function start(
  cluster: Cluster,
  worker: Worker,
  node: string,
  vmid: number,
  skipLock = false,
): Promise<void> {
  await cluster.lockVm(worker, vmid, async () => {
    const vm = cluster.vm(node, vmid);
    const { lock } = vm.config;
    if (lock === "backup" && vm.process) return resumeInBackup(cluster, vm, vm.process);
    if (!skipLock && lock !== "suspended") vm.checkUnlocked();
    await worker.sleep(cluster.timings.start);
    powerOn(cluster, vm, worker);
    if (vm.raceNextStart) loseRaceToCleanup(cluster, vm);
  });
}

/** The previous QEMU's cleanup takes the new one for the old, and holds the lock while it waits for it to end. */
function loseRaceToCleanup(cluster: Cluster, vm: Vm): void {
  vm.raceNextStart = false;
  const release = cluster.locks.seize(`vm ${vm.vmid}`);
  cluster.background(() => cluster.sleep(3 * cluster.timings.lockTimeout).finally(release));
}

/** The work of a stop, shutdown or reboot task. It holds the VM's lock file throughout. */
export async function stop(
  cluster: Cluster,
  worker: Worker,
  node: string,
  vmid: number,
  request: StopRequest,
): Promise<void> {
  await cluster.lockVm(worker, vmid, async () => {
    const vm = cluster.probeVm(node, vmid);
    const { process } = vm;
    if (!process) return;
    if (!request.skipLock) vm.checkUnlocked();
    if (request.grace !== undefined) {
      await askToShutDown(cluster, vm, worker);
      if (!(await within(worker.sleep, request.grace * 1000, process.exited))) {
        if (!request.force) fail("VM quit/powerdown failed - got timeout");
        worker.print("VM still running - terminating now with SIGTERM");
      }
    }
    if (vm.process === process) powerOff(cluster, vm, "stop");
    await worker.sleep(cluster.timings.stop);
    if (!vm.process) applyPending(cluster, vm);
  });
}

/** A slow guest carries on shutting down after the task has given up on it. */
async function askToShutDown(cluster: Cluster, vm: Vm, worker: Worker): Promise<void> {
  if (agentEnabled(vm.config) && !agentAnswers(cluster, vm)) {
    await worker.sleep(cluster.timings.agentTimeout);
    const channel = cluster.version === "9.2" ? "qga" : "qmp";
    worker.print(
      `QEMU Guest Agent is not running - VM ${vm.vmid} ${channel} command 'guest-ping' failed - got timeout`,
    );
  }
  const { process } = vm;
  const { deaf, shutdownTime } = cluster.guestOf(vm);
  if (!process || deaf || !cluster.hasBooted(vm)) return;
  cluster.background(async () => {
    await within(cluster.sleep, shutdownTime, process.exited);
    if (vm.process === process) powerOff(cluster, vm, "shutdown");
  });
}
