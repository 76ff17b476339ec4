import { proxmox } from "../../provider";
import { type ProxmoxOptions, type ProxmoxSimulator, startProxmox } from "../../provider/testing";
import { VirtualClock } from "../support/clock";
import { interception } from "./simulated";
import { type Hardware, MIB, type Site } from "./site";

export async function proxmoxSite(
  version: "8.4" | "9.2",
  options: ProxmoxOptions = {},
): Promise<Site & { sim: ProxmoxSimulator }> {
  const clock = options.clock ?? new VirtualClock();
  const sim = await startProxmox({ ...options, version, clock });
  const named = (name: string) => sim.vms().filter((vm) => vm.name === name);
  const act = (action: (vm: ReturnType<typeof sim.vm>) => unknown) => async (name: string) =>
    named(name).forEach(action);
  const releases: (() => void)[] = [];

  function hardwareOf(config: Record<string, string | undefined>): Hardware {
    const entries = (pattern: RegExp) =>
      Object.entries(config)
        .filter(([key]) => pattern.test(key))
        .sort(([a], [b]) => a.localeCompare(b));
    const drives = entries(/^(scsi|virtio|sata|ide)\d+$/).filter(([, value]) => !value!.includes("media=cdrom"));
    const volumes = drives.map(([, value]) => sim.volumes().find(({ volid }) => volid === value!.split(",")[0]));
    return {
      cores: Number(config.vcpus ?? Number(config.cores ?? 1) * Number(config.sockets ?? 1)),
      memory: Number(config.memory ?? 512) * MIB,
      macs: entries(/^net\d+$/).map(([, value]) => /=([0-9a-f:]{17})/i.exec(value!)![1].toLowerCase()),
      disks: volumes.map((volume) => ({ id: String(volume?.identity), size: volume?.size ?? 0 })),
    };
  }

  const { url, username, password, fingerprint, node, storage, network } = sim;
  return {
    platform: "proxmox",
    sim,
    clock,
    hypervisor: proxmox({ url, username, password, node, tls: { fingerprint } }) as never,
    args: {
      image: { storage },
      vm: {},
      nic: { network },
      token: { permissions: [{ path: "/vms", role: "PVEAuditor" }] },
    },
    template: sim.template,
    async facts(name) {
      if (named(name).length === 0) return undefined;
      const vm = sim.vm(name);
      return {
        ...hardwareOf(vm.running ?? vm.stored),
        id: String(vm.config.smbios1),
        power: vm.power === "running" || vm.power === "stopped" ? vm.power : "other",
        stored: hardwareOf(vm.stored),
        description: (vm.config.description ?? "").replace(/<!--.*-->/, "").trim(),
        snapshots: vm.snapshots.map((each) => each.name),
        starts: vm.starts,
      };
    },
    inventory: async () => ({ vms: sim.vms().length, volumes: sim.volumes().length, tokens: sim.tokens().length }),
    async settle() {
      for (const release of releases.splice(0)) release();
      await sim.idle();
    },
    byHand: {
      make: async (name) => void sim.addVm({ name, running: true }),
      attachDisk: (name) =>
        sim.api("POST", `/nodes/${node}/qemu/${sim.vm(name).vmid}/config`, { virtio9: `${storage}:1` }),
      stop: act((vm) => vm.power !== "stopped" && vm.stop()),
      start: act((vm) => vm.power === "stopped" && !vm.config.lock && Number(vm.stored.memory) < 2 ** 20 && vm.start()),
      edit: act((vm) => vm.edit({ cores: 3 })),
      delete: act((vm) => vm.delete()),
      lock: act((vm) => {
        if (vm.config.lock) return;
        vm.lock();
        const release = () => vm.config.lock === "backup" && vm.unlock();
        releases.push(release);
        void clock.sleep(4000).then(release);
      }),
    },
    ...interception(sim, clock),
    close: () => sim.close(),
  };
}
