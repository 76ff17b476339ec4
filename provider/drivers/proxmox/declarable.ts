import { formatSize } from "../../schema/scalars";
import { diskAddress, type ObservedVm, type Settings, type VmConfig } from "../model";
import { withoutDefaults } from "../setting-table";
import { readAttachments } from "./attachments";
import { type Cluster, unlessDenied } from "./cluster";
import { OTHER } from "./device-settings";
import { readDisks, readNics } from "./devices";
import { FIREWALL, Firewall, NO_FIREWALL } from "./firewall";
import { HA, NOT_UNDER_HA } from "./ha-settings";
import type { ProxmoxVm } from "./observe";
import { withOutsideSettings } from "./outside-settings";
import { RAW } from "./raw-settings";
import { asList } from "./setting";
import { readSettings } from "./settings";

// What `doctor --adopt` prints of a VM.

/** Each clone gets its own, or a guest reads them only at its first boot. */
const NOT_WORTH_DECLARING =
  /^(smbios1|vmgenid|ci(user|type|upgrade|custom)|sshkeys|nameserver|searchdomain|ipconfig\d+)$/;
/** The raw keys that an argument covers, unless they have options beside their main value. */
const COVERED = /^(startup|scsihw|balloon|protection)$/;
const COVERED_IF_BARE = { agent: "agent", cpu: "cpuType", vga: "vga", machine: "machine" };

export async function declarable(cluster: Cluster, seen: ProxmoxVm): Promise<{ vm: ObservedVm; remarks: string[] }> {
  const withHa = await withOutsideSettings(cluster, seen, [`${HA}nodes`]).catch(unlessDenied);
  const vm = await withOutsideSettings(cluster, withHa ?? seen, [`${FIREWALL}rules`]);
  const unset = { ...readSettings({}, { node: "", vmId: vm.vmId }), ...NOT_UNDER_HA, ...NO_FIREWALL };
  const [unsetDisk] = readDisks({ scsi0: "a:b" }, vm);
  const [unsetNic] = readNics({ net0: "virtio" });
  const unsetDevices = readAttachments({ hostpci0: "", usb0: "" }).map(({ settings }) => settings);

  const trimmed = (config: VmConfig): VmConfig => ({
    settings: withoutTwins(withoutDefaults(config.settings, unset), config),
    disks: config.disks.map((disk) => {
      const { serial, "proxmox.format": _format, ...settings } = withoutDefaults(disk.settings, unsetDisk?.settings);
      return { ...disk, settings: { ...settings, serial: disk.madeFor ? undefined : serial } };
    }),
    nics: config.nics.map((nic) => ({ ...nic, settings: withoutDefaults(nic.settings, unsetNic?.settings) })),
    attachments: config.attachments?.map((each) => ({
      ...each,
      settings: withoutDefaults(each.settings, Object.assign({}, ...unsetDevices) as Settings),
    })),
  });

  const others = await new Firewall(cluster.api, vm).countOthersRules();
  const devices = [
    ...vm.stored.disks.map((disk) => ({ ...disk, place: diskAddress(disk) })),
    ...vm.stored.nics.map((nic) => ({ ...nic, place: `net${nic.slot}` })),
    ...(vm.stored.attachments ?? []),
  ];
  const remarks = [
    ...devices.flatMap(({ place, settings }) =>
      settings[OTHER] ? `${place} also has ${String(settings[OTHER])}.` : [],
    ),
    ...(withHa ? [] : ["Its HA settings are missing: reading them takes Sys.Audit on /."]),
    ...(others > 0 ? [`Its firewall has ${others} ${others === 1 ? "rule" : "rules"} that we didn't make.`] : []),
    ...(vm.stored.detached ?? []).map((volume) => `${volume} is an unused disk.`),
  ];
  return { vm: { ...vm, stored: trimmed(vm.stored), running: vm.running && trimmed(vm.running) }, remarks };
}

/** Of a raw key and the argument that covers it, one is declared. */
function withoutTwins(settings: Settings, { attachments = [], seed, settings: all }: VmConfig): Settings {
  const isCovered = (key: string): boolean =>
    NOT_WORTH_DECLARING.test(key) ||
    COVERED.test(key) ||
    key === seed?.split("=")[0] ||
    attachments.some(({ place }) => place === key);
  const twins = Object.entries(COVERED_IF_BARE).map(([key, argument]) =>
    String(settings[RAW + key]).includes(",") ? `proxmox.${argument}` : RAW + key,
  );
  const kept = Object.entries(settings).filter(
    ([key]) => !twins.includes(key) && !(key.startsWith(RAW) && isCovered(key.slice(RAW.length))),
  );
  // Declaring any of these blocks turns it on, unless it says otherwise. Our own rules stay whether declared or not.
  const { [`${FIREWALL}rules`]: _rules, "proxmox.balloon": balloon, ...rest } = Object.fromEntries(kept);
  const hasFirewall = Object.keys(rest).some((key) => key.startsWith(FIREWALL));
  return {
    ...rest,
    // Declaring it would turn on hot-plug. For memory, `hotplug` and `numa` say it all.
    maxCores: asList(all["proxmox.hotplug"]).includes("cpu") ? rest.maxCores : undefined,
    maxMemory: undefined,
    "proxmox.balloon": balloon ? formatSize(Number(balloon)) : balloon === 0 ? false : undefined,
    ...(hasFirewall && { [`${FIREWALL}enabled`]: all[`${FIREWALL}enabled`] }),
  };
}
