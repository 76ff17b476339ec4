import { joinDescription, type SharedText, splitDescription } from "../shared-text";
import type { DomainFields } from "./wire";

// A template is a VM with no vCPUs, which can't be started. The cores that its clones get are noted in its description.

const CORES = /\s{0,2}<!-- steadyvm-cores:(\d+) -->/g;

export interface Notes extends SharedText {
  template: boolean;
  /** Missing on a template that says nothing of them. */
  cores?: number;
}

type Fields = Pick<DomainFields, "description" | "numVCPU">;

export function notesOf({ description, numVCPU }: Fields): Notes {
  const noted = [...description.matchAll(CORES)].at(-1)?.[1];
  const cores = numVCPU || Number(noted) || undefined;
  return { ...splitDescription(description.replace(CORES, "")), template: numVCPU === 0, cores };
}

export function fieldsFor({ description, record, template, cores }: Notes): Fields {
  const text = [description, template && cores && `<!-- steadyvm-cores:${cores} -->`].filter(Boolean).join("\n\n");
  return { description: joinDescription({ description: text, record }), numVCPU: template ? 0 : (cores ?? 0) };
}

export function withRecord(fields: Fields, record: string | undefined): Fields {
  return fieldsFor({ ...notesOf(fields), record });
}
