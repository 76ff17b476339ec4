import { maxCpus, memoryMib } from "./config-schema";
import { bootOrder, isDisk, isDriveKey, parseDrive, parseSize } from "./devices";
import { MIB, type NodeOptions, type ProxmoxVersion, type Timings } from "./options";
import type { Vm } from "./vm";

export type Row = Record<string, unknown>;

interface Source {
  version: ProxmoxVersion;
  timings: Timings;
  vms: Map<number, Vm>;
  nodes: Map<string, Required<NodeOptions> & { online: boolean }>;
  now(): number;
}

/** A VM's live status, as its own node gives it. */
export function liveStatus(source: Source, vm: Vm): Row {
  const { config, process, vmid } = vm;
  const bootDrives = bootOrder(config)
    .filter(isDriveKey)
    .map((key) => parseDrive(config[key] ?? ""));
  const cpus = Number(config.vcpus ?? Math.min(maxCpus(config), source.nodes.get(vm.node)?.cpus ?? Infinity));
  return {
    vmid,
    name: config.name ?? `VM ${vmid}`,
    status: process ? "running" : "stopped",
    pid: process?.pid,
    uptime: process ? Math.floor((source.now() - process.started) / 1000) : 0,
    cpus,
    maxmem: memoryMib(config) * MIB,
    maxdisk: parseSize(bootDrives.find(isDisk)?.size ?? "0"),
    template: vm.isTemplate ? 1 : undefined,
    lock: config.lock,
    tags: config.tags,
    serial: Object.keys(config).some((key) => /^serial\d$/.test(key)) ? 1 : undefined,
    cpu: 0,
    mem: 0,
    disk: 0,
    netin: 0,
    netout: 0,
    memhost: source.version === "9.2" ? 0 : undefined,
  };
}

/** With what only QEMU itself can tell. */
export function fullStatus(source: Source, vm: Vm): Row {
  const status = liveStatus(source, vm);
  return { ...status, qmpstatus: vm.process?.state ?? (vm.process?.paused ? "paused" : status.status) };
}

/** What each node last told the cluster. Entries outlive their VMs, so a reused id shows the old name for a while. */
export class StatusBoard {
  private readonly reported = new Map<number, Row>();
  private round = NaN;

  constructor(private readonly source: Source) {}

  /** Call before anything changes: if a report fell due since the last change, it saw the state as it still is. */
  catchUp(): void {
    const { resourcesLag } = this.source.timings;
    const round = Math.floor(this.source.now() / resourcesLag);
    if (resourcesLag === 0 || round === this.round) return;
    this.round = round;
    for (const vm of this.source.vms.values()) this.report(vm);
  }

  report(vm: Vm): void {
    const { cpus, template = 0, pid: _pid, tags: _tags, serial: _serial, ...status } = liveStatus(this.source, vm);
    this.reported.set(vm.vmid, {
      ...status,
      ...(vm.process?.paused && { status: "paused" }),
      template,
      maxcpu: cpus,
      diskread: 0,
      diskwrite: 0,
    });
  }

  row(vm: Vm): Row {
    if (this.source.timings.resourcesLag === 0) this.report(vm);
    const reported = this.source.nodes.get(vm.node)?.online ? this.reported.get(vm.vmid) : undefined;
    return { status: "unknown", ...reported, id: `qemu/${vm.vmid}`, type: "qemu", vmid: vm.vmid, node: vm.node };
  }
}
