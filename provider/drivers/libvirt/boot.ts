import { diskAddress } from "../model";
import { diskElements, nicElements, placeOfDisk } from "./devices";
import { add, all, type Element, ensure, first, read, remove, set } from "./xml";

// A definition's firmware and boot order.

export function firmwareOf(domain: Element): string {
  return read(domain, "os@firmware") === "efi" || read(domain, "os/loader@type") === "pflash" ? "uefi" : "bios";
}

export function setFirmware(domain: Element, firmware: string): void {
  // A clone keeps its source's own kind of UEFI, with or without Secure Boot.
  if (firmware === firmwareOf(domain)) return;
  remove(...["loader", "nvram", "firmware"].map((tag) => first(domain, `os/${tag}`)));
  const os = set(ensure(domain, "os"), { firmware: firmware === "uefi" ? "efi" : undefined });
  // Left to itself, libvirt picks firmware with Microsoft's keys, which refuses any unsigned boot loader.
  // Asking for no Secure Boot at all would fail on hosts whose only firmware is built with it.
  if (firmware === "uefi") add(add(os, "firmware"), "feature", { name: "enrolled-keys", enabled: "no" });
}

/** A definition may ask libvirt to pick firmware with keys, or name the file that its variables begin as. */
export function hasSecureBoot(domain: Element): boolean {
  const keys = all(domain, "os/firmware/feature").find((each) => read(each, "@name") === "enrolled-keys");
  return keys ? read(keys, "@enabled") === "yes" : /\.(ms|secboot)\./.test(read(domain, "os/nvram@template") ?? "");
}

/** For a domain that has no UEFI variables yet. */
export function setSecureBoot(domain: Element, on: boolean): void {
  if (firmwareOf(domain) !== "uefi" || on === hasSecureBoot(domain)) return;
  setFirmware(domain, "bios");
  setFirmware(domain, "uefi");
  if (!on) return;
  set(ensure(domain, "os/firmware/feature"), { enabled: "yes" });
  add(ensure(domain, "os/firmware"), "feature", { name: "secure-boot", enabled: "yes" });
}

function bootables(domain: Element): Map<string, Element> {
  const disks = diskElements(domain);
  const nameOf = (device: Element, index: number): string =>
    disks.includes(device)
      ? diskAddress(placeOfDisk(device))
      : (read(device, "mac@address") ?? read(device, "target@dev") ?? `${device.tagName}${index}`);
  const devices = ["disk", "interface", "hostdev", "redirdev"].flatMap((tag) =>
    all(domain, `devices/${tag}`).map((each, index) => [nameOf(each, index), each] as const),
  );
  return new Map(devices);
}

/** Also reads the older `<os><boot dev>` form, where "hd" means the first disk, and so on. */
export function bootOrderOf(domain: Element): string[] {
  const devices = [...bootables(domain)];
  const order = (device: Element): number => Number(read(device, "boot@order") ?? 0);
  const numbered = devices
    .filter(([, device]) => order(device) > 0)
    .sort(([, one], [, other]) => order(one) - order(other));
  const cd = all(domain, "devices/disk").find((disk) => read(disk, "@device") === "cdrom");
  const kinds: Record<string, Element | undefined> = {
    hd: diskElements(domain)[0],
    network: nicElements(domain)[0],
    cdrom: cd,
  };
  const byKind = all(domain, "os/boot").flatMap((boot) =>
    devices.filter(([, device]) => device === kinds[read(boot, "@dev") ?? ""]),
  );
  return [...numbered, ...byKind].map(([name]) => name);
}

export function setBootOrder(domain: Element, names: string[]): void {
  const devices = bootables(domain);
  remove(...all(domain, "os/boot"), ...[...devices.values()].map((device) => first(device, "boot")));
  for (const [index, device] of names.flatMap((name) => devices.get(name) ?? []).entries())
    add(device, "boot", { order: index + 1 });
}
