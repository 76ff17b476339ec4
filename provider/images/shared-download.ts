import { SteadyError } from "../errors";
import { type Clock, MINUTE, SECOND } from "../time";
import { download } from "../transport/http";
import { CHUNK } from "./limits";
import { ScratchFile } from "./scratch-file";

/** A finished download waits this long for imports of the same image that start later. */
const KEEP_FINISHED = 5 * MINUTE;
/** Long enough to get from a probe to the import itself, and too short for a server to hang up on us. */
const KEEP_UNFINISHED = 10 * SECOND;

const downloads = new Map<string, SharedDownload>();

interface Connection {
  body: AsyncIterator<Buffer>;
  length?: number;
  copy: ScratchFile;
}

/**
 * One download with any number of readers. Whoever is furthest ahead pulls from the network, at its own pace, and
 * leaves a copy in a temporary file for the others.
 */
export class SharedDownload {
  private readonly abort = new AbortController();
  private readonly connection: Promise<Connection>;
  private pulling?: Promise<void>;
  private latest: { offset: number; chunk: Buffer } = { offset: -1, chunk: Buffer.alloc(0) };
  private finished = false;
  private readers = 0;
  private expiry?: NodeJS.Timeout;

  /** Adds a reader, who must `leave`. `version` keeps apart different content expected of one URL. */
  static join(url: string, version: string, clock: Clock): SharedDownload {
    const key = `${version} ${url}`;
    const shared = downloads.get(key) ?? new SharedDownload(key, url, clock);
    downloads.set(key, shared);
    clearTimeout(shared.expiry);
    shared.readers++;
    return shared;
  }

  private constructor(
    private readonly key: string,
    url: string,
    clock: Clock,
  ) {
    this.connection = this.connect(url, clock);
  }

  private async connect(url: string, clock: Clock): Promise<Connection> {
    const { body, length } = await download(url, { clock, signal: this.abort.signal });
    // A failure while nobody is reading is thrown by the next read.
    body.on("error", () => {});
    return { body: body[Symbol.asyncIterator](), length, copy: await ScratchFile.create() };
  }

  async length(): Promise<number | undefined> {
    return (await this.connection).length;
  }

  /** Of the copy, which is whole once `chunks` has ended, and readable until this reader leaves. */
  async path(): Promise<string> {
    return (await this.connection).copy.path;
  }

  async *chunks(): AsyncGenerator<Buffer> {
    const connection = await this.connection;
    for (let offset = 0; ;) {
      const stored = connection.copy.length - offset;
      if (stored > 0) {
        const { latest } = this;
        const chunk =
          latest.offset === offset ? latest.chunk : await connection.copy.read(offset, Math.min(stored, CHUNK));
        offset += chunk.length;
        yield chunk;
      } else if (this.finished) {
        return;
      } else {
        // A failed pull stays in place, so that every reader meets the same error.
        await (this.pulling ??= this.pull(connection));
      }
    }
  }

  private async pull({ body, copy }: Connection): Promise<void> {
    const offset = copy.length;
    const parts: Buffer[] = [];
    let ended = false;
    let size = 0;
    // Batches start small, so that a probe waits for no more than it needs.
    while (!ended && size <= Math.min(offset, CHUNK - 1)) {
      const next = await body.next();
      if (next.done) {
        ended = true;
      } else {
        parts.push(next.value);
        size += next.value.length;
      }
    }
    if (this.abort.signal.aborted) throw new SteadyError("refused", "The download was cancelled.");
    const chunk = Buffer.concat(parts);
    await copy.append(chunk);
    this.latest = { offset, chunk };
    this.finished = ended;
    this.pulling = undefined;
  }

  /** What came was bad, so the next import asks the server again. */
  distrust(): void {
    if (downloads.get(this.key) === this) downloads.delete(this.key);
  }

  async leave(): Promise<void> {
    if (--this.readers > 0) return;
    if (downloads.get(this.key) !== this) return this.discard();
    // Not on the clock: nothing waits for this, and it must not keep the process alive.
    this.expiry = setTimeout(() => void this.discard(), this.finished ? KEEP_FINISHED : KEEP_UNFINISHED).unref();
  }

  /** Closes the connection now, unless somebody is reading from it. */
  async hangUpIfIdle(): Promise<void> {
    if (this.readers === 0 && !this.finished) await this.discard();
  }

  private async discard(): Promise<void> {
    clearTimeout(this.expiry);
    this.distrust();
    this.abort.abort();
    await this.connection.then(({ copy }) => copy.discard()).catch(() => {});
  }
}
