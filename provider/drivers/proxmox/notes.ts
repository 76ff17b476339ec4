// A VM's notes hold people's text, the record, and our own marks.
import { joinDescription, splitDescription } from "../shared-text";

export interface Notes {
  description: string;
  record?: string;
  /**
   * A volume that is to be erased. It is noted in the write that detaches it, since nothing else shows that it is ours.
   */
  toErase?: string;
  /** The TPM state that we detached. Once it is unused, it looks like any small disk. */
  tpm?: string;
}

const TO_ERASE = /\s*<!-- steadyvm-erase:(\S+) -->/;
const TPM = /\s*<!-- steadyvm-tpm:(\S+) -->/;

export function splitNotes(field = ""): Notes {
  const shared = splitDescription(field.replace(TO_ERASE, "").replace(TPM, ""));
  return { ...shared, toErase: TO_ERASE.exec(field)?.[1], tpm: TPM.exec(field)?.[1] };
}

export function joinNotes({ toErase, tpm, ...shared }: Notes): string | undefined {
  const marks = [toErase && `<!-- steadyvm-erase:${toErase} -->`, tpm && `<!-- steadyvm-tpm:${tpm} -->`];
  return [joinDescription(shared), ...marks].filter(Boolean).join("\n") || undefined;
}
