import { malformed, u32 } from "./xdr";

export const REMOTE_PROGRAM = 0x20008086;
export const QEMU_PROGRAM = 0x20008087;

export const Type = { call: 0, reply: 1, event: 2, stream: 3, hole: 6 } as const;
export const Status = { ok: 0, error: 1, more: 2 } as const;

const HEADER = 28;
/** libvirt's own limit. */
const MAX_FRAME = 32 * 2 ** 20 + 4;

export interface Frame {
  program: number;
  procedure: number;
  type: number;
  serial: number;
  status: number;
  body: Buffer;
}

export function headerOf({ program, procedure, type, serial, status, body }: Frame): Buffer {
  return Buffer.concat([HEADER + body.length, program, 1, procedure, type, serial, status].map(u32));
}

/** Cuts a byte stream into frames, however it arrives. */
export class FrameReader {
  private chunks: Buffer[] = [];
  private length = 0;
  private needed = HEADER;

  push(chunk: Buffer): Frame[] {
    this.chunks.push(chunk);
    this.length += chunk.length;
    if (this.length < this.needed) return [];

    const frames: Frame[] = [];
    let rest = Buffer.concat(this.chunks);
    for (this.needed = HEADER; rest.length >= HEADER; this.needed = HEADER) {
      this.needed = rest.readUInt32BE();
      if (this.needed < HEADER || this.needed > MAX_FRAME) throw malformed();
      if (rest.length < this.needed) break;
      const [program = 0, , procedure = 0, type = 0, serial = 0, status = 0] = [1, 2, 3, 4, 5, 6].map((word) =>
        rest.readUInt32BE(4 * word),
      );
      frames.push({ program, procedure, type, serial, status, body: rest.subarray(HEADER, this.needed) });
      rest = rest.subarray(this.needed);
    }
    this.chunks = [rest];
    this.length = rest.length;
    return frames;
  }
}
