// A hypervisor of the user's own. With no other way in, it is read through the driver, and nothing is intercepted.
import { PLATFORMS } from "../../provider/drivers";
import type { VmConfig } from "../../provider/drivers/model";
import { hypervisorArgument } from "../../provider/schema/hypervisor";
import { systemClock } from "../../provider/time";
import type { Hardware, Site } from "./site";

export interface OwnHost {
  platform: Site["platform"];
  fingerprint?: string;
  storage?: string;
  network?: string;
}

const silent = { progress() {}, warn() {} };
const unavailable = () => {
  throw new Error("That can't be done on a host of your own.");
};

function hardwareOf({ settings, nics, disks }: VmConfig): Hardware {
  return {
    cores: Number(settings.cores),
    memory: Number(settings.memory),
    macs: nics.map(({ mac }) => mac),
    // Proxmox knows a boot disk by its slot, which a new one inherits.
    disks: disks.map(({ id, volume, size }) => ({ id: `${id} ${volume}`, size })),
  };
}

/** Its actions reach only the VM called `name`. */
export async function ownSite({ platform, fingerprint, storage, network }: OwnHost, name: string): Promise<Site> {
  const hypervisor = {
    platform,
    ...(fingerprint && (platform === "libvirt" ? { ssh: { hostKey: fingerprint } } : { tls: { fingerprint } })),
  };
  const spec = hypervisorArgument(PLATFORMS, "VM").parse(hypervisor);
  const driver = await PLATFORMS.find((each) => each.name === platform)!.open(spec, {
    clock: systemClock,
    env: process.env,
  });
  const { vms } = driver;
  const look = async () => (await vms.find(name, { settle: silent }))[0];
  const stop = async () => vms.forceOff(await look());

  return {
    platform,
    clock: systemClock,
    hypervisor,
    // The images never boot, so no guest would obey a shutdown.
    args: { image: { storage }, vm: { shutdown: { timeout: "1s" } }, nic: { network } },
    async facts() {
      const vm = await look();
      if (!vm) return undefined;
      const power = vm.power === "running" || vm.power === "stopped" ? vm.power : "other";
      return {
        ...hardwareOf(vm.running ?? vm.stored),
        id: vm.uuid,
        power,
        stored: hardwareOf(vm.stored),
        description: String(vm.stored.settings.description),
      };
    },
    inventory: async () => ({ vms: (await vms.find(name, { settle: silent })).length, volumes: 0, tokens: 0 }),
    settle: async () => {},
    byHand: {
      stop,
      async delete() {
        await stop();
        const vm = await look();
        await vms.destroy(vm, vm.stored.disks, silent);
      },
      make: unavailable,
      attachDisk: unavailable,
      start: unavailable,
      lock: unavailable,
      edit: unavailable,
    },
    calls: () => [],
    strike: unavailable,
    beginOutage: unavailable,
    freeze: unavailable,
    close: () => driver.close(),
  };
}
