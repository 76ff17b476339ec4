// Where a VM has no field for metadata, the record shares its description, as a comment that Markdown hides.

const RECORD = /\s{0,2}<!-- steadyvm:([\w.-]*) -->/g;

export interface SharedText {
  description: string;
  record?: string;
}

export function splitDescription(field: string | undefined): SharedText {
  const text = (field ?? "").replaceAll("\r\n", "\n");
  return { description: text.replace(RECORD, "").trim(), record: [...text.matchAll(RECORD)].at(-1)?.[1] };
}

export function joinDescription({ description, record }: SharedText): string {
  return [description, record && `<!-- steadyvm:${record} -->`].filter(Boolean).join("\n\n");
}
