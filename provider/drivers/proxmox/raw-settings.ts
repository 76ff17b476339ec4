// The keys of `proxmox.config`, which reach a VM's config as they are.
import {
  diskAddress,
  type Effect,
  LIVE,
  never,
  type ObservedVm,
  OFFLINE,
  type SettingChange,
  STAGED,
  type Value,
} from "../model";
import { DRIVE_KEY, parseProperties, printProperties } from "./config";
import { isCd } from "./devices";
import { asText, type VmSetting } from "./setting";

export const RAW = "proxmox.config.";

/** Proxmox's own bookkeeping, and parameters of the call that writes a config. */
const NOT_A_SETTING =
  /^(lock|digest|meta|parent|vmstate|running.*|delete|revert|force|skiplock|node|vmid|background_delay|import-working-storage)$/;

const LIVE_KEYS =
  /^(protection|startup|shares|hookscript|cpulimit|cpuunits|vmstatestorage|migrate_(downtime|speed)|ci(custom|type|upgrade|user)|ipconfig\d+|nameserver|searchdomain|sshkeys)$/;
/** Proxmox would plug these in or out at once, whatever we asked for, so they wait until the VM is off. */
const ALWAYS_HOTPLUGGED = /^(tablet|usb\d+)$/;

/** `argument` is the one to use in place of this key, if there is one. */
export function rawSetting(key: string, argument: string | undefined): VmSetting {
  return {
    key,
    read(config) {
      if (argument || NOT_A_SETTING.test(key) || (DRIVE_KEY.test(key) && !isCd(key, config[key]))) return undefined;
      return (key === "smbios1" ? withUuid(config[key], undefined) : config[key]) || undefined;
    },
    write(value, config) {
      const text = value === undefined ? undefined : asText(value);
      return { [key]: key === "smbios1" ? withUuid(text, parseProperties(config[key]).uuid) : text };
    },
    effect: (change, vm) =>
      argument ? never(`has an argument of its own: use ${argument}`) : effectOf(key, change, vm),
  };
}

/** The UUID is the VM's identity, and no setting. */
function withUuid(smbios: string | undefined, uuid: string | undefined): string {
  return printProperties({ ...parseProperties(smbios), uuid });
}

function effectOf(key: string, { from, to }: SettingChange, vm: ObservedVm): Effect {
  if (NOT_A_SETTING.test(key)) return never("is no setting that a program can manage: remove it");
  if (key === "smbios1" && /uuid=/.test(String(to))) return never("must leave out uuid, which the VM is known by");
  if (DRIVE_KEY.test(key)) {
    const holdsDisk = vm.stored.disks.some((disk) => diskAddress(disk) === key);
    if (holdsDisk || (to !== undefined && !isCd(key, String(to)))) return never("can only be a CD drive: use disks");
    return from !== undefined && to !== undefined ? LIVE : OFFLINE;
  }
  if (key === "balloon") return (from === "0") === (to !== undefined && asText(to) === "0") ? LIVE : STAGED;
  return LIVE_KEYS.test(key) ? LIVE : ALWAYS_HOTPLUGGED.test(key) ? OFFLINE : STAGED;
}

/** Whether a key gives the VM a device of the host itself, and not a mapping or a virtual one. */
export function isHostDevice(key: string, value: Value | undefined): boolean {
  return /^(hostpci|usb|serial)\d+$/.test(key) && value !== undefined && !/mapping=|spice|^socket$/.test(String(value));
}
