import { once } from "node:events";
import type { Duplex } from "node:stream";
import { SteadyError } from "../../../errors";
import type { Extent } from "../../../images";
import { logCall } from "../../../log";
import { type Clock, formatDuration, MINUTE, withDeadline } from "../../../time";
import { readError } from "./errors";
import { type Frame, FrameReader, headerOf, QEMU_PROGRAM, REMOTE_PROGRAM, Status, Type } from "./frames";
import { IN_QEMU_PROGRAM, procedureName } from "./procedures";
import { Reader, u32, u64 } from "./xdr";

/** The most that daemons of any age take in one stream packet. */
const PACKET = 262_120;
const STALL_TIMEOUT = 5 * MINUTE;

interface Waiter {
  resolve(body: Reader): void;
  reject(error: unknown): void;
}

/** One connection to the daemon: calls, streams and events. A timeout or a malformed frame closes it. */
export class Channel {
  onEvent?: (procedure: number, body: Reader) => void;
  private failure?: SteadyError;
  private serial = 0;
  private readonly waiters = new Map<number, Waiter>();
  private readonly downloads = new Map<number, Buffer[]>();

  constructor(
    private readonly stream: Duplex,
    private readonly label: string,
    private readonly clock: Clock,
  ) {
    const frames = new FrameReader();
    stream.setMaxListeners(0);
    stream.on("data", (chunk: Buffer) => {
      try {
        for (const frame of frames.push(chunk)) this.receive(frame);
      } catch (error) {
        this.close(error as SteadyError);
      }
    });
    for (const event of ["error", "end", "close"]) stream.on(event, () => this.close());
  }

  get closed(): boolean {
    return this.failure !== undefined;
  }

  close(why = new SteadyError("unreachable", `The connection to ${this.label} was lost.`)): void {
    this.failure ??= why;
    this.stream.destroy();
    for (const waiter of this.waiters.values()) waiter.reject(this.failure);
    this.waiters.clear();
  }

  call(procedure: number, args: Buffer[], timeout: number): Promise<Reader> {
    return this.logged(procedure, () => this.request(procedure, args, timeout, ++this.serial));
  }

  /** Makes a call that opens a stream, and sends the extents down it. */
  upload(procedure: number, args: Buffer[], extents: AsyncIterable<Extent> | Iterable<Extent>): Promise<void> {
    return this.logged(procedure, () => this.sendStream(procedure, args, extents));
  }

  /** Makes a call that opens a stream, and collects all that comes. It is for a few bytes. */
  download(procedure: number, args: Buffer[], timeout: number): Promise<Buffer> {
    return this.logged(procedure, async () => {
      const serial = ++this.serial;
      const chunks: Buffer[] = [];
      this.downloads.set(serial, chunks);
      try {
        await this.request(procedure, args, timeout, serial);
      } finally {
        this.downloads.delete(serial);
      }
      const verdict = this.expect(serial);
      this.send({ procedure, serial, type: Type.stream, status: Status.ok, body: Buffer.alloc(0) });
      await this.within(timeout, () => verdict);
      return Buffer.concat(chunks);
    });
  }

  /** The arguments stay out of the log: a definition can hold a password. */
  private logged<T>(procedure: number, work: () => Promise<T>): Promise<T> {
    return logCall(`${procedureName(procedure)} on ${this.label}`, work);
  }

  private request(procedure: number, args: Buffer[], timeout: number, serial: number): Promise<Reader> {
    const reply = this.expect(serial);
    this.send({ procedure, serial, type: Type.call, status: Status.ok, body: Buffer.concat(args) });
    return this.within(timeout, () => reply);
  }

  private async sendStream(
    procedure: number,
    args: Buffer[],
    extents: AsyncIterable<Extent> | Iterable<Extent>,
  ): Promise<void> {
    const serial = ++this.serial;
    await this.request(procedure, args, STALL_TIMEOUT, serial);
    // The daemon answers once: early with an error, or after the last packet.
    const verdict = this.expect(serial);
    const interrupted = new AbortController();
    verdict.catch((error: unknown) => interrupted.abort(error));
    const send = (type: number, status: number, body: Buffer): void =>
      this.send({ procedure, serial, type, status, body });

    for await (const extent of extents) {
      if ("hole" in extent) send(Type.hole, Status.more, Buffer.concat([u64(extent.hole), u32(0)]));
      else
        for (let at = 0; at < extent.data.length; at += PACKET)
          send(Type.stream, Status.more, extent.data.subarray(at, at + PACKET));
      if (this.stream.writableNeedDrain) {
        await this.within(STALL_TIMEOUT, () => once(this.stream, "drain", interrupted).catch(() => {}));
      }
      interrupted.signal.throwIfAborted();
    }
    send(Type.stream, Status.ok, Buffer.alloc(0));
    await this.within(STALL_TIMEOUT, () => verdict);
  }

  private within<T>(timeout: number, work: () => Promise<T>): Promise<T> {
    const late = (): Error => {
      const error = new SteadyError("unreachable", `${this.label} did not answer within ${formatDuration(timeout)}.`);
      this.close(error);
      return error;
    };
    return withDeadline(this.clock, timeout, late, work);
  }

  private expect(serial: number): Promise<Reader> {
    return new Promise((resolve, reject) =>
      this.failure ? reject(this.failure) : this.waiters.set(serial, { resolve, reject }),
    );
  }

  private send(packet: Omit<Frame, "program">): void {
    if (this.closed) return;
    const program = packet.procedure < IN_QEMU_PROGRAM ? REMOTE_PROGRAM : QEMU_PROGRAM;
    const header = headerOf({ ...packet, program, procedure: packet.procedure % IN_QEMU_PROGRAM });
    if (packet.type === Type.call) return void this.stream.write(Buffer.concat([header, packet.body]));
    this.stream.write(header);
    this.stream.write(packet.body);
  }

  private receive({ program, procedure, type, serial, status, body }: Frame): void {
    if (program !== REMOTE_PROGRAM && !(program === QEMU_PROGRAM && type === Type.reply)) return;
    if (type === Type.event) return this.onEvent?.(procedure, new Reader(body));
    const failure = status === Status.error && readError(new Reader(body));
    const chunks = this.downloads.get(serial);
    // A download is answered by an error or by its last packet, which is empty.
    if (chunks && !failure && (type !== Type.stream || body.length > 0)) return void chunks.push(body);
    const waiter = this.waiters.get(serial);
    this.waiters.delete(serial);
    if (failure) waiter?.reject(failure);
    else waiter?.resolve(new Reader(body));
  }
}
