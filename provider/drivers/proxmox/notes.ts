// A VM's notes hold people's text, the record, and our own marks.
import { joinDescription, splitDescription } from "../shared-text";

export interface Notes {
  description: string;
  record?: string;
  /** The disks of undone reimages. Each is noted in the write that detaches it, since nothing else shows that it is ours. */
  toErase?: string[];
  /** The TPM states that we detached, oldest first. Once one is unused, it looks like any small disk. */
  tpm?: string[];
  /** The drives with UEFI variables that we detached, oldest first. */
  efi?: string[];
}

const TO_ERASE = /\s*<!-- steadyvm-erase:(\S+) -->/g;
const TPM = /\s*<!-- steadyvm-tpm:(\S+) -->/g;
const EFI = /\s*<!-- steadyvm-efi:(\S+) -->/g;

export function splitNotes(field = ""): Notes {
  const shared = splitDescription(field.replace(TO_ERASE, "").replace(TPM, "").replace(EFI, ""));
  const all = (mark: RegExp): string[] => [...field.matchAll(mark)].map(([, value = ""]) => value);
  return { ...shared, toErase: all(TO_ERASE), tpm: all(TPM), efi: all(EFI) };
}

export function joinNotes({ toErase = [], tpm = [], efi = [], ...shared }: Notes): string | undefined {
  const marks = [
    ...toErase.map((disk) => `<!-- steadyvm-erase:${disk} -->`),
    ...tpm.map((volume) => `<!-- steadyvm-tpm:${volume} -->`),
    ...efi.map((drive) => `<!-- steadyvm-efi:${drive} -->`),
  ];
  return [joinDescription(shared), ...marks].filter(Boolean).join("\n") || undefined;
}
