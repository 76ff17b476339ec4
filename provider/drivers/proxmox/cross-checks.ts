import type { z } from "zod";
import { broken, type Problem, type Rule } from "../../schema/problem";
import type { VmSpec } from "../../schema/vm";
import { DRIVE_KEY } from "./config";
import { nodeIn, preferredNodes } from "./ha-nodes";
import type { vmOptions } from "./options";

type Spec = Partial<VmSpec> & { proxmox?: z.output<typeof vmOptions> };

/** The raw keys that have come to have an argument, which a program may give in their place. */
function rivalOf(key: string, value: unknown, { proxmox, cdroms, pci, usb, cloudInit }: Spec): string | undefined {
  const rivals: [isSame: boolean, given: unknown, argument: string][] = [
    [key === "startup", proxmox?.startup, "proxmox.startup"],
    [key === "scsihw", proxmox?.scsiController, "proxmox.scsiController"],
    [key === "balloon", proxmox?.balloon, "proxmox.balloon"],
    [key === "protection", proxmox?.protection, "proxmox.protection"],
    [/^hostpci\d+$/.test(key), pci, "pci"],
    [/^usb\d+$/.test(key) && !String(value).includes("spice"), usb, "usb"],
    [DRIVE_KEY.test(key) && !String(value).includes("cloudinit"), cdroms, "cdroms"],
    [
      /^(ciuser|sshkeys|nameserver|searchdomain|ipconfig\d+)$/.test(key),
      cloudInit?.via === "platform" || undefined,
      "cloudInit",
    ],
  ];
  return rivals.find(([isSame, given]) => isSame && given !== undefined)?.[2];
}

export function checkHardware(spec: Spec): Problem[] {
  const { proxmox: { config = {}, ha, balloon = 0 } = {}, cloudInit, disks = {}, memory = Infinity, node = [] } = spec;
  const allowed = ha?.nodes?.map(nodeIn) ?? [];
  const preferred = preferredNodes(ha?.nodes ?? []);
  const isLeft = typeof node === "string" && allowed.includes(node) && !preferred.includes(node);
  const outside = [node].flat().find((each) => allowed.length > 0 && !allowed.includes(each));
  const ownFiles = ["userData", "metaData", "networkConfig", "vendorData", "packages", "hostname"] as const;
  return broken([
    ...Object.entries(config).map(([key, value]): Rule => {
      const rival = rivalOf(key, value, spec);
      return [rival, `proxmox.config.${key}`, `can't be combined with ${rival}: keep one of them`];
    }),
    ...ownFiles.map((key): Rule => {
      const message =
        "can't reach the guest through Proxmox's own drive. Leave it out, or set cloudInit.via to \"iso\"";
      return [cloudInit?.via === "platform" && cloudInit[key], `cloudInit.${key}`, message];
    }),
    ...Object.entries(disks).map(([key, { serial }]): Rule => {
      return [serial?.startsWith("svm-"), `disks.${key}.serial`, 'must not begin with "svm-", which marks our own ids'];
    }),
    [balloon > memory, "proxmox.balloon", "must not be above memory"],
    [
      ha?.enabled && (spec.template ?? !spec.hypervisor),
      "proxmox.ha",
      "has no meaning for a template, which never starts",
    ],
    [ha && !ha.enabled && Object.keys(ha).length > 1, "proxmox.ha", "takes nothing else while enabled is false"],
    [outside, "node", `names ${outside}, which proxmox.ha.nodes lacks`],
    [
      isLeft,
      "node",
      `is one that HA would leave for ${preferred.join(" or ")}. Give it the highest priority in proxmox.ha.nodes`,
    ],
  ]);
}
