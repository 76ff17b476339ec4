import { isDeepStrictEqual } from "node:util";
import { type Disk, diskAddress, nameOf, type Nic, type ObservedVm, type VmConfig } from "../../drivers/model";
import type { Platform } from "../../drivers/platform";
import { hardwareBlock } from "../../schema/hardware";
import { asJson, isPlainObject } from "../../schema/paths";
import { formatSize, MIB } from "../../schema/scalars";

/** What both configs agree on. Declaring either side of a staged change would restart the VM, or undo the change. */
function agreedConfig({ stored, running = stored }: ObservedVm): VmConfig {
  const keep = <T>(items: T[], others: T[], view: (item: T) => unknown): T[] =>
    items.filter((item) => others.some((other) => isDeepStrictEqual(view(item), view(other))));
  return {
    settings: Object.fromEntries(keep(Object.entries(stored.settings), Object.entries(running.settings), (it) => it)),
    disks: keep(stored.disks, running.disks, diskArguments),
    nics: keep(stored.nics, running.nics, (nic) => nicArguments(nic, -1)),
  };
}

/** A program that takes the VM over as it is. */
export function declarationOf(vm: ObservedVm, platform: Platform, connection: object): string {
  const { settings, disks, nics } = agreedConfig(vm);
  const { shape } = hardwareBlock([platform]);
  const { cores, memory, firmware, description, tags, autostart, template } = settings;
  const keyed = disks.map(
    (disk) => [disk === vm.stored.disks[0] ? "boot" : diskAddress(disk), diskArguments(disk)] as const,
  );
  const hardware = {
    cores,
    memory: wholeMib(memory),
    firmware,
    disks: Object.fromEntries(keyed.filter(([key, disk]) => shape.disks?.safeParse(asJson({ [key]: disk })).success)),
    nics: nics.map(nicArguments),
    description: description || undefined,
    tags: (tags as string[] | undefined)?.length ? tags : undefined,
  };
  const accepted = Object.entries(hardware).filter(([key, value]) => shape[key]?.safeParse(value).success);
  const power = template
    ? { template }
    : { autostart, power: vm.power === "running" ? "running" : vm.power === "stopped" ? "stopped" : "unmanaged" };
  const args = asJson({ adopt: vm.vmId, name: nameOf(vm), ...Object.fromEntries(accepted), ...power });

  return [
    `import { ClonedVm, ${platform.name} } from "pulumi-steadyvm";\n`,
    `const hypervisor = ${platform.name}(${source(connection)});\n`,
    `new ClonedVm(${source(nameOf(vm))}, {\n  hypervisor,`,
    ...Object.entries(args).map(([key, value]) => `  ${key}: ${source(value, "  ")},`),
    "});",
  ].join("\n");
}

/** A size that we would have to round up is left out, since declaring it would grow the disk. */
function wholeMib(bytes: unknown): string | undefined {
  return typeof bytes === "number" && bytes > 0 && bytes % MIB === 0 ? formatSize(bytes) : undefined;
}

function diskArguments({ size, bus, slot }: Disk): object {
  return { size: wholeMib(size), bus, slot };
}

function nicArguments({ slot, mac, settings: { network, vlan } }: Nic, index: number): object {
  return { slot: slot === index ? undefined : slot, network, vlan: vlan || undefined, mac };
}

/** As TypeScript. Every string goes through JSON, so a VM's name can't become code. */
function source(value: unknown, indent = ""): string {
  if (!Array.isArray(value) && !isPlainObject(value)) return JSON.stringify(value);
  const [open, close] = Array.isArray(value) ? ["[", "]"] : ["{ ", " }"];
  const items = Object.entries(value).map(
    ([key, each]) => (Array.isArray(value) ? "" : `${key}: `) + source(each, `${indent}  `),
  );
  if (items.length === 0) return open.trim() + close.trim();
  const flat = open + items.join(", ") + close;
  return flat.length <= 100
    ? flat
    : [open.trim(), ...items.map((item) => `${indent}  ${item},`), indent + close.trim()].join("\n");
}
