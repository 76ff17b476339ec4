import { isDeepStrictEqual } from "node:util";
import { PLATFORMS } from "../../drivers";
import type { VmDriver } from "../../drivers/contract";
import {
  type AttachmentKind,
  type Disk,
  diskAddress,
  nameOf,
  type Nic,
  type ObservedVm,
  type Settings,
  type VmConfig,
} from "../../drivers/model";
import type { Platform } from "../../drivers/platform";
import { bootDiskAmong } from "../../plan/differences/boot-disk";
import { schemasFor } from "../../schema";
import { asJson, isPlainObject, isWithin, splitPath, valueAt } from "../../schema/paths";
import { formatSize, MIB } from "../../schema/scalars";

/** What both configs agree on. Declaring either side of a staged change would restart the VM, or undo the change. */
function agreedConfig({
  stored,
  running = stored,
}: ObservedVm): Required<Pick<VmConfig, "settings" | "disks" | "nics" | "attachments">> {
  const keep = <T>(items: T[] = [], others: T[] = [], view: (item: T) => unknown = (item) => item): T[] =>
    items.filter((item) => others.some((other) => isDeepStrictEqual(view(item), view(other))));
  return {
    settings: Object.fromEntries(keep(Object.entries(stored.settings), Object.entries(running.settings))),
    disks: keep(stored.disks, running.disks, diskArguments),
    nics: keep(stored.nics, running.nics, (nic) => nicArguments(nic, -1)),
    attachments: keep(stored.attachments, running.attachments),
  };
}

export interface Adoption {
  name: string;
  /** The arguments of a ClonedVm that takes the VM over as it is, without `hypervisor`. */
  args: Record<string, unknown>;
  /** What no argument covers. It stays as it is. */
  remarks: string[];
}

export async function adoptionOf(seen: ObservedVm, vms: VmDriver, platform: Platform): Promise<Adoption> {
  const { vm, remarks } = await vms.declarable(seen);
  const { settings, disks, nics, attachments } = agreedConfig(vm);
  const { cores, memory, firmware, autostart, template } = agreedConfig(seen).settings;
  const { maxCores, maxMemory, secureBoot, tpm, description, tags } = settings;
  const devices = (kind: AttachmentKind): object | undefined => {
    const found = attachments.filter((each) => each.kind === kind);
    const keyed = found.map(({ settings: own }, index) => [`${kind}${index}`, nested(own)] as const);
    return found.length > 0 ? Object.fromEntries(keyed) : undefined;
  };
  const boot = bootDiskAmong(vm.stored.disks, seen, vms);
  const isBoot = (disk: Disk): boolean => disk === boot;
  const power = template
    ? { template }
    : { autostart, power: vm.power === "running" ? "running" : vm.power === "stopped" ? "stopped" : "unmanaged" };
  const all = asJson({
    adopt: vm.vmId,
    name: nameOf(seen),
    cores,
    memory: wholeMib(memory),
    maxCores,
    maxMemory: wholeMib(maxMemory),
    firmware,
    ...withoutBlanks({ secureBoot, tpm }),
    disks: Object.fromEntries(disks.map((disk) => [isBoot(disk) ? "boot" : diskAddress(disk), diskArguments(disk)])),
    nics: nics.map(nicArguments),
    cdroms: devices("cdrom"),
    pci: devices("pci"),
    usb: devices("usb"),
    ...withoutBlanks({ description, tags }),
    ...nested(Object.fromEntries(Object.entries(settings).filter(([key]) => isWithin(key, platform.name)))),
    ...power,
  });
  const { args, dropped } = declarablePart(all, platform);
  const isStaged =
    seen.running &&
    !isDeepStrictEqual(asJson(agreedConfig(seen)), asJson(agreedConfig({ ...seen, running: undefined })));
  const staged = isStaged ? ["What waits for its next start is left out."] : [];
  return {
    name: nameOf(seen),
    args,
    remarks: [...remarks, ...dropped.map((path) => `${path} can't be declared as it is.`), ...staged],
  };
}

/** Leaves out whatever the schema refuses, such as a bus that we don't know. A setting that is no argument goes in silence. */
function declarablePart(
  all: Record<string, unknown>,
  platform: Platform,
): { args: Record<string, unknown>; dropped: string[] } {
  const args = structuredClone(all);
  const dropped: string[] = [];
  for (;;) {
    const [problem] = schemasFor(PLATFORMS).clonedVm.parse({
      hypervisor: { platform: platform.name },
      ...args,
    }).problems;
    if (!problem) return { args, dropped };
    const segments = splitPath(problem.path);
    // A disk is picked out by its bus and slot, so it can't do without either.
    const length = /^disks\.[^.]+\.(bus|slot)$/.test(problem.path) ? 2 : segments.length;
    const path = segments.slice(0, length);
    const parent = valueAt(args, path.slice(0, -1).join(".")) as Record<string, unknown>;
    if (!Reflect.has(parent, path.at(-1) ?? "")) return { args, dropped };
    delete parent[path.at(-1) ?? ""];
    if (!problem.message.startsWith("is not an argument")) dropped.push(path.join("."));
  }
}

/** A program that takes the VMs over. */
export function programFor(adoptions: Adoption[], platform: Platform, connection: object): string {
  const declarations = adoptions.map(({ name, args, remarks }) =>
    [
      ...remarks.map((remark) => `// ${remark.replace(/[\p{Cc}\p{Zl}\p{Zp}]/gu, " ")}`),
      `new ClonedVm(${source(name)}, {\n  hypervisor,`,
      ...Object.entries(args).map(([key, value]) => `  ${key}: ${source(value, "  ")},`),
      "});",
    ].join("\n"),
  );
  const head = [
    `import { ClonedVm, ${platform.name} } from "pulumi-steadyvm";`,
    `const hypervisor = ${platform.name}(${source(connection)});`,
  ];
  return [...head, ...declarations].join("\n\n");
}

/** A size that we would have to round up is left out, since declaring it would grow the disk. */
function wholeMib(bytes: unknown): string | undefined {
  return typeof bytes === "number" && bytes > 0 && bytes % MIB === 0 ? formatSize(bytes) : undefined;
}

function withoutBlanks(settings: Settings): Settings {
  return Object.fromEntries(
    Object.entries(settings).filter(([, value]) => value && (!Array.isArray(value) || value.length > 0)),
  );
}

/** Settings by their paths, as the objects that a program writes. */
function nested(settings: Settings): Record<string, unknown> {
  const root: Record<string, unknown> = {};
  for (const [path, value] of Object.entries(settings).filter(([, each]) => each !== undefined && each !== "")) {
    const segments = path.split(".");
    const parent = segments.slice(0, -1).reduce((at, key) => (at[key] ??= {}) as Record<string, unknown>, root);
    parent[segments.at(-1) ?? ""] = value;
  }
  return root;
}

function diskArguments({ size, bus, slot, settings: { storage, device, ...rest } }: Disk): object {
  // A block device that a storage holds is a volume like any other.
  return { ...(device && !storage ? { device } : { size: wholeMib(size) }), bus, slot, ...nested(rest) };
}

function nicArguments({ slot, mac, settings: { network, vlan, model, ...rest } }: Nic, index: number): object {
  return { slot: slot === index ? undefined : slot, network, vlan: vlan || undefined, model, mac, ...nested(rest) };
}

/** As TypeScript. Every string goes through JSON, so a VM's name can't become code. */
function source(value: unknown, indent = ""): string {
  if (!Array.isArray(value) && !isPlainObject(value)) return JSON.stringify(value);
  const [open, close] = Array.isArray(value) ? ["[", "]"] : ["{ ", " }"];
  const items = Object.entries(value).map(
    ([key, each]) =>
      (Array.isArray(value) ? "" : `${/^\w+$/.test(key) ? key : JSON.stringify(key)}: `) + source(each, `${indent}  `),
  );
  if (items.length === 0) return open.trim() + close.trim();
  const flat = open + items.join(", ") + close;
  return flat.length <= 100
    ? flat
    : [open.trim(), ...items.map((item) => `${indent}  ${item},`), indent + close.trim()].join("\n");
}
