import { ContentMeter, type FileContent } from "./content";
import type { Values } from "./schema";

export interface Upload {
  fields: Values;
  file: FileContent;
}

const FIELD_ORDER = ["content", "checksum-algorithm", "checksum"];
const FILE_HEADER = /name="([^"]*)"; filename="([^"]*)".*?\r\n\r\n/s;
const LONGEST_HEAD = 64 * 1024;

/** Reads an upload as strictly as pveproxy: known fields in their order, then the file. Undefined if it is not so. */
export async function readUpload(body: AsyncIterable<Buffer>, boundary: string): Promise<Upload | undefined> {
  const delimiter = Buffer.from(`\r\n--${boundary}`);
  let phase: "head" | "file" | "done" | "malformed" = "head";
  let buffer = Buffer.alloc(0);
  let fields: Values | undefined;
  let meter = new ContentMeter();

  for await (const chunk of body) {
    if (phase === "done" || phase === "malformed") continue;
    buffer = Buffer.concat([buffer, chunk]);
    if (phase === "head") {
      const header = FILE_HEADER.exec(buffer.toString("latin1", 0, LONGEST_HEAD));
      if (!header && buffer.length < LONGEST_HEAD) continue;
      fields = header?.[1] === "filename" ? fieldsIn(buffer.toString("utf8", 0, header.index)) : undefined;
      phase = fields ? "file" : "malformed";
      if (!fields || !header) continue;
      fields.filename = header[2] ?? "";
      meter = new ContentMeter(fields["checksum-algorithm"]);
      buffer = buffer.subarray(header.index + header[0].length);
    }
    const end = buffer.indexOf(delimiter);
    // The tail may be the start of a delimiter that the next chunk completes.
    const certain = end >= 0 ? end : Math.max(0, buffer.length - delimiter.length);
    meter.add(buffer.subarray(0, certain));
    buffer = buffer.subarray(certain);
    if (end >= 0) phase = "done";
  }
  return phase === "done" && fields ? { fields, file: meter.finish() } : undefined;
}

function fieldsIn(head: string): Values | undefined {
  const found = [...head.matchAll(/name="([^"]*)".*?\r\n\r\n(.*?)\r\n/gs)].map(
    ([, name = "", value = ""]) => [name, value] as const,
  );
  const fields = Object.fromEntries(found);
  const expected = FIELD_ORDER.filter((name) => name in fields);
  return found.every(([name], index) => name === expected[index]) ? fields : undefined;
}
