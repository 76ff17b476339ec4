import { fail } from "./errors";
import type { Values } from "./schema";

/** The `machine` key is a type, such as `q35` or `pc-q35-9.0+pve1`, and then options. */
const typeOf = ({ machine = "pc" }: Values): string => /(?:^|,)(?:type=)?([^=,]+)(?=,|$)/.exec(machine)?.[1] ?? "pc";
const versionIn = (text: string): number[] => /(\d+)\.(\d+)/.exec(text)?.slice(1).map(Number) ?? [];

/** The machine type with its version, which is the newest that QEMU has unless the config pins one. */
export function machineFor(config: Values, qemu: string): string {
  const type = typeOf(config);
  const family = { pc: "pc-i440fx", q35: "pc-q35", virt: "virt" }[type];
  return family ? `${family}-${versionIn(qemu).join(".")}` : type;
}

/** Giving a VM a Windows `ostype` pins its machine version. Nothing takes the pin away again. */
export function pinnedForWindows(config: Values, qemu: string): string | undefined {
  if (!config.ostype?.startsWith("w")) return undefined;
  return (config.machine ?? "pc").replace(typeOf(config), machineFor(config, qemu));
}

export function checkMachineRuns(config: Values, qemu: string, node: string): void {
  const type = machineFor(config, qemu);
  const [[major = 0, minor = 0], [newestMajor = 0, newestMinor = 0]] = [versionIn(type), versionIn(qemu)];
  if ((major - newestMajor || minor - newestMinor) <= 0) return;
  const named = type.includes("+pve") ? type : `${type}+pve0`;
  fail(`Installed QEMU version '${qemu}' is too old to run machine type '${named}', please upgrade node '${node}'`);
}

/** The machine types of QEMU's last two major versions. A real node lists older ones too. */
export function machinesOf(qemu: string): { id: string; type: string; version: string }[] {
  const [major = 0, minor = 0] = versionIn(qemu);
  const versions = [major - 1, major].flatMap((each) =>
    [0, 1, 2].filter((release) => each < major || release <= minor).map((release) => `${each}.${release}`),
  );
  return ["i440fx", "q35"].flatMap((type) =>
    versions.map((version) => ({ id: `pc-${type}-${version}`, type, version })),
  );
}
