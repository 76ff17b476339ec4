/** One member of an archive. */
export interface Entry {
  /** Whatever the archive says. It is matched and shown, and never used as a path. */
  name: string;
  kind: "file" | "link" | "other";
  /** How many bytes it unpacks to. */
  size: number;
  /** Its first bytes, enough to tell what it is, or none if it can't be read. */
  start(): Promise<Buffer>;
  /** All of it. In a tar, this has to be read before the next entry is asked for. */
  bytes(): AsyncIterable<Buffer>;
}

const LONGEST_SHOWN = 120;

/** For messages. Control characters are escaped, and a long name keeps its end. */
export function quoted(name: string): string {
  return JSON.stringify(name.length > LONGEST_SHOWN ? `…${name.slice(-LONGEST_SHOWN)}` : name);
}
