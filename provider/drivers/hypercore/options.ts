// The arguments that only Scale HyperCore has.
import { z } from "zod";
import { block, optional } from "../../schema/declare";
import { broken, type Problem } from "../../schema/problem";
import { integer, line, oneOf } from "../../schema/scalars";
import type { VmSpec } from "../../schema/vm";

const affinity = block("AffinityArgs", "Which nodes a VM runs on. Changes live.", {
  strict: optional(z.boolean(), "Whether it may run only on these two."),
  preferredNode: optional(z.string().trim(), 'A node\'s LAN address, or `""` for none.'),
  backupNode: optional(z.string().trim(), "Where it goes when the preferred node fails."),
});

export const vmOptions = block(
  "HypercoreVmArgs",
  "What only Scale HyperCore has. Each defaults to the source's value.",
  {
    machineType: optional(line, 'Such as `"scale-7.2"`, in place of `firmware` and `tpm`. A change restarts.'),
    operatingSystem: optional(line, '`"os_other"` or `"os_windows_server_2012"`. A change restarts.'),
    affinity: optional(affinity, "Which nodes it runs on. Only a strict one is inherited. Changes live."),
    snapshotSchedule: optional(z.string().trim(), 'A snapshot schedule\'s name, or `""` for none. Changes live.'),
  },
);

export const diskOptions = block("HypercoreDiskArgs", "A disk's options on Scale HyperCore.", {
  tieringPriority: optional(
    integer(0, 11),
    "Its claim on flash, from 0 to 11 as in the web interface. Default: 4. Changes live.",
  ),
  cache: optional(oneOf("none", "writethrough", "writeback"), "Default: the cluster's. A change restarts."),
});

export const nicOptions = block("HypercoreNicArgs", "A NIC's options on Scale HyperCore.", {
  connected: optional(z.boolean(), "Whether its cable is plugged in. Default: `true`. Changes live."),
});

export function checkHardware({
  firmware,
  tpm,
  hypercore,
  ignition,
  cloudInit,
}: Partial<VmSpec> & { hypercore?: z.output<typeof vmOptions> }): Problem[] {
  const clash = hypercore?.machineType && (firmware ?? tpm) !== undefined;
  return broken([
    [clash, "hypercore.machineType", "can't be combined with firmware or tpm, which it implies"],
    [ignition, "ignition", "HyperCore has no way to pass it on. Build it into the image, or into an installer's ISO"],
    [cloudInit?.vendorData, "cloudInit.vendorData", "HyperCore has no way to pass it on. Put it in userData"],
    [cloudInit?.via === "platform", "cloudInit.via", 'is "platform", which only Proxmox has. Leave it out'],
  ]);
}
