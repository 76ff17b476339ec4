import { SteadyError } from "../../../errors";

// XDR (RFC 4506), as far as libvirt uses it: everything is big-endian, and padded to four bytes.

export function u32(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value >>> 0);
  return bytes;
}

export function u64(value: number): Buffer {
  const bytes = Buffer.alloc(8);
  bytes.writeBigUInt64BE(BigInt(value));
  return bytes;
}

export function text(value: string): Buffer {
  const bytes = Buffer.from(value);
  return Buffer.concat([u32(bytes.length), bytes, Buffer.alloc(-bytes.length & 3)]);
}

export function optional(value: Buffer | undefined): Buffer {
  return value ? Buffer.concat([u32(1), value]) : u32(0);
}

export function uuid(value: string): Buffer {
  return Buffer.from(value.replaceAll("-", ""), "hex");
}

export function formatUuid(hex: string): string {
  return hex.slice(0, 32).replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

export function malformed(): SteadyError {
  return new SteadyError("unreachable", "What answered doesn't speak libvirt's protocol. Check the socket in the uri.");
}

export class Reader {
  private at = 0;

  constructor(private readonly bytes: Buffer) {}

  u32(): number {
    return this.take(4).readUInt32BE();
  }

  u64(): number {
    return Number(this.take(8).readBigUInt64BE());
  }

  opaque(): Buffer {
    const length = this.u32();
    return this.take(length + (-length & 3)).subarray(0, length);
  }

  text(): string {
    return this.opaque().toString();
  }

  uuid(): string {
    return formatUuid(this.take(16).toString("hex"));
  }

  optionalText(): string | undefined {
    return this.u32() ? this.text() : undefined;
  }

  list<T>(item: () => T): T[] {
    const length = this.u32();
    if (length * 4 > this.bytes.length - this.at) throw malformed();
    return Array.from({ length }, item);
  }

  private take(length: number): Buffer {
    if (this.at + length > this.bytes.length) throw malformed();
    return this.bytes.subarray(this.at, (this.at += length));
  }
}
