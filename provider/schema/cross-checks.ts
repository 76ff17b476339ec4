import type { ApiTokenSpec } from "./api-token";
import { attachmentRules, type AttachmentsSpec } from "./attachments";
import type { DiskImportSpec } from "./disk-import";
import type { HardwareSpec } from "./hardware";
import type { HypervisorSpec } from "./hypervisor";
import type { LifecycleSpec } from "./lifecycle";
import { differingPaths } from "./paths";
import type { PlatformSchema } from "./platform";
import type { PowerStateSpec } from "./power-state";
import { broken, type Problem, type Rule } from "./problem";
import type { VmSpec } from "./vm";

// Mistakes that lie between arguments, and that need no hypervisor to see.

type Given = (path: string) => boolean;

/** What the rules know beside the arguments that are well formed. */
export interface CheckContext {
  /** Whether an argument is there at all, even if it is malformed or not known yet. */
  given: Given;
  platforms: readonly PlatformSchema[];
}

function platformOf(
  { hypervisor }: { hypervisor?: HypervisorSpec },
  platforms: readonly PlatformSchema[],
): PlatformSchema | undefined {
  return platforms.find(({ name }) => name === hypervisor?.platform);
}

function hardwareRules(
  spec: HardwareSpec & AttachmentsSpec,
  platform: PlatformSchema | undefined,
  prefix: string,
  { given, platforms }: CheckContext,
): Rule[] {
  const nics = (spec.nics ?? []).map((nic, index) => ({ ...nic, slot: nic.slot ?? index, path: `nics[${index}]` }));
  const disks = Object.entries(spec.disks ?? {}).map(([key, disk]) => ({ ...disk, key, path: `disks.${key}` }));
  const bootable = ["boot", ...disks.map(({ key }) => key), ...Object.keys(spec.cdroms ?? {})];
  const hasUnseenKeys = (["disks", "cdroms"] as const).some((list) => !spec[list] && given(prefix + list));
  const foreign = platform ? platforms.filter((other) => other !== platform) : [];
  const rules: Rule[] = [
    [spec.secureBoot && spec.firmware === "bios", "secureBoot", 'needs firmware: "uefi"'],
    ...(platform?.checkHardware?.(spec) ?? []).map(({ path, message }): Rule => [true, path, message]),
    ...[{ ...spec, path: "" }, ...disks, ...nics].flatMap((part) =>
      foreign.map(({ name }): Rule => {
        return [
          name in part,
          `${part.path}.${name}`.replace(/^\./, ""),
          `has no meaning on ${platform?.name}: remove it`,
        ];
      }),
    ),
    ...nics.flatMap((nic, index): Rule[] => {
      const earlier = nics.slice(0, index);
      return [
        [earlier.some(({ slot }) => slot === nic.slot), `${nic.path}.slot`, `${nic.slot} is taken by an earlier entry`],
        [nic.mac && earlier.some(({ mac }) => mac === nic.mac), `${nic.path}.mac`, "is taken by an earlier entry"],
      ];
    }),
    ...disks.flatMap((disk, index): Rule[] => {
      const samePlace = disks.slice(0, index).find(({ bus, slot }) => bus === disk.bus && slot === disk.slot);
      const sameDevice = disks.slice(0, index).find(({ device }) => device === disk.device);
      return [
        [disk.slot !== undefined && samePlace, `${disk.path}.slot`, `is taken by ${samePlace?.path}`],
        [disk.key === "boot" && disk.source, `${disk.path}.source`, "belongs at the top, as the VM's own source"],
        ...(["size", "source", "storage"] as const).map((key): Rule => {
          return [disk.device && disk[key], `${disk.path}.${key}`, "can't be combined with device"];
        }),
        [disk.device && sameDevice, `${disk.path}.device`, `is taken by ${sameDevice?.path}`],
      ];
    }),
    ...(spec.bootOrder ?? []).map((entry, index, all): Rule => {
      const known = /^nic\d+$/.test(entry) || bootable.includes(entry) || hasUnseenKeys;
      const message = known
        ? `lists "${entry}" twice`
        : `"${entry}" is neither a key of disks or cdroms, nor like "nic0"`;
      return [!known || all.indexOf(entry) < index, "bootOrder", message];
    }),
  ];
  return rules.map(([isBroken, path, message]) => [isBroken, prefix + path, message]);
}

function lifecycleRules({ restartGroup, waitFor }: LifecycleSpec, hasUser: boolean, given: Given): Rule[] {
  const logsIn = waitFor?.ssh || waitFor?.cloudInit || waitFor?.command;
  return [
    [logsIn && !hasUser, "waitFor", "has to log in to the guest: set guest.user"],
    [
      restartGroup && !restartGroup.healthy && !given("waitFor") && !given("restartGroup.healthy"),
      "restartGroup",
      "needs waitFor or restartGroup.healthy, to know when a member is back",
    ],
  ];
}

function cloudInitRules({ cloudInit = {}, nics = [] }: Partial<VmSpec>, given: Given): Rule[] {
  const structured = (["user", "password", "sshKeys", "packages"] as const).filter((key) => cloudInit[key]);
  const addressed = nics.some((nic) => nic.ipv4 ?? nic.ipv6);
  return [
    ...structured.map((key): Rule => {
      return [cloudInit.userData, `cloudInit.${key}`, "can't be combined with userData: put it in there"];
    }),
    [
      cloudInit.networkConfig && (addressed || cloudInit.dns),
      "cloudInit.networkConfig",
      "can't be combined with dns, or with a NIC's ipv4 or ipv6: put them in there",
    ],
    [cloudInit.onChange === "reimage" && !given("source"), "cloudInit.onChange", '"reimage" needs a source'],
  ];
}

function ignitionRules({ ignition, nics = [] }: Partial<VmSpec>, given: Given): Rule[] {
  const addressed = nics.some((nic) => nic.ipv4 ?? nic.ipv6);
  return [
    [ignition && given("cloudInit"), "ignition", "can't be combined with cloudInit"],
    [ignition && addressed, "ignition", "can't be combined with a NIC's ipv4 or ipv6: put them in the config"],
    [ignition?.onChange === "reimage" && !given("source"), "ignition.onChange", '"reimage" needs a source'],
  ];
}

export function checkVm(spec: Partial<VmSpec>, { given, platforms }: CheckContext): Problem[] {
  const hasUser = Boolean(spec.guest?.user ?? spec.cloudInit?.user) || given("guest.user") || given("cloudInit.user");
  const neverStarted = (["waitFor", "restartGroup", "autostart", "snapshot"] as const).filter((key) => spec[key]);
  return broken([
    ...hardwareRules(spec, platformOf(spec, platforms), "", { given, platforms }),
    ...lifecycleRules(spec, hasUser, given),
    ...cloudInitRules(spec, given),
    ...ignitionRules(spec, given),
    ...attachmentRules(spec, given),
    [spec.disks?.boot?.device && given("source"), "disks.boot.device", "can't be combined with source"],
    ...neverStarted.map((key): Rule => [spec.template, key, "has no meaning for a template, which never starts"]),
    [spec.template && spec.power === "running", "power", 'can\'t be "running": a template is never started'],
    [spec.clone && !given("source"), "clone", "needs a source"],
    ...(spec.deleteDisks ?? []).map((key): Rule => {
      const message = key === "boot" ? "can't list the boot disk" : `lists "${key}", which is still in disks`;
      return [key === "boot" || spec.disks?.[key], "deleteDisks", message];
    }),
  ]);
}

export function checkPowerState(spec: Partial<PowerStateSpec>, { given }: CheckContext): Problem[] {
  return broken(lifecycleRules(spec, Boolean(spec.guest?.user) || given("guest.user"), given));
}

export function checkApiToken(spec: Partial<ApiTokenSpec>, { platforms }: CheckContext): Problem[] {
  const { name, noTokens } = platformOf(spec, platforms) ?? {};
  return broken([[noTokens, "hypervisor", `${name} has no API tokens: ${noTokens}`]]);
}

export function checkDiskImport(spec: Partial<DiskImportSpec>, { given, platforms }: CheckContext): Problem[] {
  const origins = ["url", "path", "smb"].filter(given);
  const addressed = differingPaths(
    spec.hardware?.nics ?? [],
    (spec.hardware?.nics ?? []).map(({ ipv4: _ipv4, ipv6: _ipv6, ...rest }) => rest),
  );
  return broken([
    [origins.length === 0, "url", "is required, unless there is a path or smb"],
    [origins.length > 1, origins[1] ?? "", `can't be combined with ${origins[0]}`],
    [spec.as === "iso" && spec.smb, "smb", "holds a VM, and no ISO. Give url or path"],
    [spec.as === "iso" && spec.hardware, "hardware", "has no meaning for an ISO"],
    [spec.smb && spec.checksum, "checksum", "can't be verified for an smb share, which the hypervisor reads itself"],
    ...hardwareRules(spec.hardware ?? {}, platformOf(spec, platforms), "hardware.", { given, platforms }),
    ...addressed.map((path): Rule => [true, `hardware.nics${path}`, "belongs on a ClonedVm: a template never starts"]),
  ]);
}
