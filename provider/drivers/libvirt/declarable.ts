import { formatSize } from "../../schema/scalars";
import type { ObservedVm, VmConfig } from "../model";
import { withoutDefaults } from "../setting-table";
import { findAttachmentElement } from "./attachments";
import { isRaw } from "./devices";
import type { Host } from "./host";
import type { Domain } from "./observe";
import { XmlFlag } from "./rpc/domains";
import { childrenOf, first, parseXml } from "./xml";

// What `doctor --adopt` prints of a VM.

/** The devices that an argument covers, and those that libvirt gives to nearly every domain. */
const USUAL_DEVICES =
  /^(emulator|disk|controller|interface|serial|console|channel|input|graphics|audio|video|memballoon|rng|tpm)$/;

export async function declarable(host: Host, vm: Domain): Promise<{ vm: ObservedVm; remarks: string[] }> {
  const trimmed = (config: VmConfig): VmConfig => {
    const { settings } = config;
    const defaults = {
      tpm: false,
      secureBoot: false,
      "libvirt.cpuMode": "custom",
      maxCores: settings.cores,
      "libvirt.maxCores": settings.maxCores,
      "libvirt.maxMemory": settings.memory,
      "libvirt.serialConsole": true,
    };
    const {
      "libvirt.devices": _devices,
      "libvirt.maxMemory": maxMemory,
      ...rest
    } = withoutDefaults(settings, defaults);
    return {
      // The two kinds of maximum can't be declared together.
      settings: {
        ...rest,
        "libvirt.maxMemory": maxMemory && !rest.maxMemory ? formatSize(Number(maxMemory)) : undefined,
      },
      disks: config.disks.map((disk) => ({
        ...disk,
        settings: withoutDefaults(disk.settings, { "libvirt.format": disk.settings["libvirt.format"] }),
      })),
      nics: config.nics.map((nic) => ({
        ...nic,
        settings: withoutDefaults(nic.settings, { model: "virtio", vlan: 0 }),
      })),
      attachments: config.attachments
        ?.filter(({ place }) => place !== vm.foreignSeed)
        .map((each) => ({
          ...each,
          settings: withoutDefaults(each.settings, { romBar: true, pcie: false, primaryGpu: false, usb3: false }),
        })),
    };
  };

  const domain = parseXml(await host.domains.xml(vm.uuid, XmlFlag.inactive));
  const covered = (vm.stored.attachments ?? []).map((each) => findAttachmentElement(domain, each));
  const others = childrenOf(first(domain, "devices")).filter(
    (device) => isRaw(device) || !(USUAL_DEVICES.test(device.tagName) || covered.includes(device)),
  );
  const remarks = [
    ...others.map(({ tagName }) => `It also has a <${tagName}> device.`),
    ...["cputune", "numatune", "memoryBacking"].flatMap((tag) => (first(domain, tag) ? `It also has <${tag}>.` : [])),
    ...(vm.stored.seed ? [`It also has the seed ${vm.stored.seed}.`] : []),
  ];
  return { vm: { ...vm, stored: trimmed(vm.stored), running: vm.running && trimmed(vm.running) }, remarks };
}
