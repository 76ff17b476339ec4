import type { Disk, Nic, ObservedVm, Settings } from "../model";
import { withoutDefaults } from "../setting-table";
import type { Vm } from "./observe";

// What `doctor --adopt` prints of a VM.

const DEFAULTS: Settings = {
  tpm: false,
  secureBoot: false,
  model: "virtio",
  vlan: 0,
  "hypercore.operatingSystem": "os_other",
  "hypercore.snapshotSchedule": "",
  "hypercore.tieringPriority": 4,
  "hypercore.cache": "none",
  "hypercore.connected": true,
};

export function declarable(vm: Vm): { vm: ObservedVm; remarks: string[] } {
  const { settings, disks, nics, attachments } = vm.stored;
  // `firmware` and `tpm` say what the machine type does. An affinity that isn't strict may be the cluster's own note.
  const isImplied = (key: string): boolean =>
    key === "hypercore.machineType" ||
    (key.startsWith("hypercore.affinity.") && !settings["hypercore.affinity.strict"]);
  const trimmed = <Of extends Disk | Nic>(device: Of): Of => ({
    ...device,
    settings: withoutDefaults(device.settings, DEFAULTS),
  });
  const stored = {
    settings: Object.fromEntries(
      Object.entries(withoutDefaults(settings, DEFAULTS)).filter(([key]) => !isImplied(key)),
    ),
    disks: disks.map(trimmed),
    nics: nics.map(trimmed),
    attachments,
  };
  return { vm: { ...vm, stored }, remarks: [] };
}
