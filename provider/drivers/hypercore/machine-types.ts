import type { Settings } from "../model";

// Firmware and TPM are not settings of their own there: the machine type implies them.

const BEFORE_9_3 = { bios: "scale-7.2", uefi: "scale-8.10", tpm: "scale-uefi-tpm-9.2" };
const SINCE_9_3 = { bios: "scale-bios-9.3", uefi: "scale-uefi-9.3", tpm: "scale-uefi-tpm-9.3" };

export function defaultMachineType(has93: boolean): string {
  return (has93 ? SINCE_9_3 : BEFORE_9_3).bios;
}

export function traitsOf(machineType = ""): { firmware: string; tpm: boolean } {
  const uefi = machineType.includes("uefi") || machineType === BEFORE_9_3.uefi;
  return { firmware: uefi ? "uefi" : "bios", tpm: machineType.includes("tpm") };
}

/** It stays within the generation of `current`, so that undoing a change gives the old type back. */
export function machineTypeFor(wanted: Settings, current = BEFORE_9_3.bios): string {
  if (wanted["hypercore.machineType"]) return String(wanted["hypercore.machineType"]);
  const had = traitsOf(current);
  const { firmware = had.firmware, tpm = had.tpm } = wanted;
  if (firmware === had.firmware && tpm === had.tpm) return current;
  const generation = current.endsWith("-9.3") ? SINCE_9_3 : BEFORE_9_3;
  return tpm ? generation.tpm : firmware === "uefi" ? generation.uefi : generation.bios;
}

/** The devices that hold its firmware's state. A VM that is started without them can need the vendor's support. */
export function stateDevices(machineType: string): { type: string; capacity: number }[] {
  const { firmware, tpm } = traitsOf(machineType);
  // The cluster decides their size.
  return [...(firmware === "uefi" ? ["NVRAM"] : []), ...(tpm ? ["VTPM"] : [])].map((type) => ({ type, capacity: 0 }));
}
