// A VM's notes hold people's text, the record, and our own marks.
import { deflateRawSync } from "node:zlib";
import type { Problem } from "../../schema/problem";
import { type Change, isSwap, type ObservedVm } from "../model";
import { settingsIn } from "../setting-table";
import { joinDescription, splitDescription } from "../shared-text";

export interface Notes {
  description: string;
  record?: string;
  /**
   * A volume that is to be erased. It is noted in the write that detaches it, since nothing else shows that it is ours.
   */
  toErase?: string;
  /** The TPM states that we detached, oldest first. Once one is unused, it looks like any small disk. */
  tpm?: string[];
  /** The drives with UEFI variables that we detached, oldest first. */
  efi?: string[];
}

const TO_ERASE = /\s*<!-- steadyvm-erase:(\S+) -->/;
const TPM = /\s*<!-- steadyvm-tpm:(\S+) -->/g;
const EFI = /\s*<!-- steadyvm-efi:(\S+) -->/g;

export function splitNotes(field = ""): Notes {
  const shared = splitDescription(field.replace(TO_ERASE, "").replace(TPM, "").replace(EFI, ""));
  const all = (mark: RegExp): string[] => [...field.matchAll(mark)].map(([, value = ""]) => value);
  return { ...shared, toErase: TO_ERASE.exec(field)?.[1], tpm: all(TPM), efi: all(EFI) };
}

export function joinNotes({ toErase, tpm = [], efi = [], ...shared }: Notes): string | undefined {
  const marks = [
    toErase && `<!-- steadyvm-erase:${toErase} -->`,
    ...tpm.map((volume) => `<!-- steadyvm-tpm:${volume} -->`),
    ...efi.map((drive) => `<!-- steadyvm-efi:${drive} -->`),
  ];
  return [joinDescription(shared), ...marks].filter(Boolean).join("\n") || undefined;
}

const MAX_NOTES = 8192;
/** For a VM that has no record yet. */
const FIRST_RECORD = 600;
/** What any unfinished update adds to the record, and our marks beside it. */
const UPDATE_OVERHEAD = 350;

/** While an update is under way, the record also holds what it takes to undo each change. */
export function crowdedNotes({ stored, record }: ObservedVm, changes: Change[]): Problem[] {
  const noted = changes.map((change) => {
    if (isSwap(change)) return change.swap;
    return change.kind === "setting" && change.key === "description" ? undefined : change;
  });
  const undo = deflateRawSync(JSON.stringify(noted)).toString("base64url");
  const room = MAX_NOTES - (record?.length ?? FIRST_RECORD) - UPDATE_OVERHEAD - undo.length;
  // The record is written before a new description is, so it has to fit beside both.
  const texts = [stored.settings.description, settingsIn(changes).description];
  const excess = Math.max(...texts.map((text) => String(text ?? "").length)) - room;
  if (excess <= 0) return [];
  const problem = `the VM's notes leave no room for our record in the ${MAX_NOTES} characters that Proxmox takes`;
  return [{ path: "description", message: `${problem}. Shorten them there by ${excess} characters` }];
}
