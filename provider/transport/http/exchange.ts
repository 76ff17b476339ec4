import http from "node:http";
import https from "node:https";
import { pipeline, Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import { failedAs, messageOf, SteadyError } from "../../errors";
import { type Clock, formatDuration, MINUTE, NO_LONGER_NEEDED } from "../../time";
import { networkProblem } from "../network-errors";
import type { HttpReply, HttpRequest, StreamedBody } from "./types";

const MAX_REPLY_MIB = 64;

export interface ApiNode {
  origin: string;
  agent: http.Agent;
}

/** One attempt that got no reply. */
export class NoReply {
  constructor(
    /** "unsent" and "untrusted" never left this machine. */
    readonly how: "unsent" | "untrusted" | "cut off" | "unanswered",
    readonly why: string,
  ) {}

  get sent(): boolean {
    return this.how === "cut off" || this.how === "unanswered";
  }
}

export function isStreamed(body: HttpRequest["body"]): body is StreamedBody {
  return typeof body === "object" && !Buffer.isBuffer(body);
}

/**
 * Sends a request to one node, once. It throws only what another attempt would not cure.
 * API calls want no proxy and no redirect, and a large preview makes too many for axios's overhead.
 */
export async function exchange(node: ApiNode, request: HttpRequest, clock: Clock): Promise<HttpReply | NoReply> {
  const { body, timeout = MINUTE } = request;
  const watchdog = new Watchdog(clock, timeout);
  const upload = isStreamed(body) ? new Upload(body, () => watchdog.feed()) : undefined;
  let outgoing: http.ClientRequest | undefined;
  let sent = false;

  try {
    const { method, path } = request;
    const protocol = node.origin.startsWith("https:") ? https : http;
    const options = { method, headers: headersFor(request), agent: node.agent, signal: watchdog.signal };
    const call = (outgoing = protocol.request(node.origin + path, options));
    const reply = await new Promise<http.IncomingMessage>((resolve, reject) => {
      call
        .on("socket", () => (sent = true))
        .on("response", resolve)
        .on("error", reject);
      if (upload) upload.stream.on("error", reject).pipe(call);
      else call.end(body);
    });
    return await toReply(reply, node.origin);
  } catch (error) {
    if (upload?.failure) throw upload.failure;
    if (watchdog.signal.aborted) {
      return new NoReply(sent ? "unanswered" : "unsent", `no answer within ${formatDuration(timeout)}`);
    }
    if (failedAs(error, "refused")) throw error;
    if (failedAs(error, "denied")) return new NoReply("untrusted", error.message);
    return new NoReply(sent ? "cut off" : "unsent", networkProblem(error));
  } finally {
    watchdog.stop();
    upload?.stop();
    // A server may answer before it has read the body, which leaves the connection unusable.
    if (!outgoing?.writableEnded) outgoing?.destroy();
  }
}

function headersFor({ headers, body }: HttpRequest): http.OutgoingHttpHeaders {
  return {
    "User-Agent": "pulumi-steadyvm",
    Accept: "application/json, text/plain, */*",
    "Accept-Encoding": "gzip",
    ...headers,
    ...(body !== undefined && { "Content-Length": isStreamed(body) ? body.length : Buffer.byteLength(body) }),
  };
}

async function toReply(reply: http.IncomingMessage, origin: string): Promise<HttpReply> {
  const { statusCode: status = 0, statusMessage: reason = "", headers } = reply;
  const packed = headers["content-encoding"] === "gzip" && status !== 204 && headers["content-length"] !== "0";
  const content = packed ? pipeline(reply, createGunzip(), () => {}) : reply;
  const chunks: Buffer[] = [];
  let room = MAX_REPLY_MIB * 2 ** 20;
  for await (const chunk of content as AsyncIterable<Buffer>) {
    room -= chunk.length;
    if (room < 0) throw new SteadyError("refused", `${origin} sent a reply over the limit of ${MAX_REPLY_MIB} MiB.`);
    chunks.push(chunk);
  }
  const joined = Object.entries(headers).map(([name, value]) => [name, [value].flat().join(", ")]);
  return { status, reason, headers: Object.fromEntries(joined), text: new TextDecoder().decode(Buffer.concat(chunks)) };
}

/** Aborts its signal once it has gone unfed for `timeout`. */
class Watchdog {
  private readonly overdue = new AbortController();
  private readonly stopped = new AbortController();
  private lastFed: number;
  readonly signal = this.overdue.signal;

  constructor(
    private readonly clock: Clock,
    timeout: number,
  ) {
    this.lastFed = clock.now();
    this.watch(timeout).catch(() => {});
  }

  feed(): void {
    this.lastFed = this.clock.now();
  }

  stop(): void {
    this.stopped.abort(NO_LONGER_NEEDED);
  }

  private async watch(timeout: number): Promise<void> {
    for (let left = timeout; left > 0; left = this.lastFed + timeout - this.clock.now()) {
      await this.clock.sleep(left, this.stopped.signal);
    }
    this.overdue.abort();
  }
}

/** A streamed body held to its declared length, which keeps its own failure apart from the network's. */
class Upload {
  readonly stream: Readable;
  failure?: SteadyError;
  private source?: Readable;

  constructor(body: StreamedBody, onProgress: () => void) {
    this.stream = Readable.from(this.chunks(body, onProgress), { objectMode: false });
  }

  stop(): void {
    this.source?.destroy();
    this.stream.destroy();
  }

  private async *chunks(body: StreamedBody, onProgress: () => void): AsyncGenerator<Buffer> {
    // The last chunk waits for the source to end well, so a server never gets all of an upload that failed.
    let held: Buffer | undefined;
    let size = 0;
    try {
      this.source = body.stream();
      for await (const chunk of this.source as AsyncIterable<Buffer | string>) {
        if (chunk.length === 0) continue;
        size += Buffer.byteLength(chunk);
        if (size > body.length) break;
        if (held) yield held;
        held = typeof chunk === "string" ? Buffer.from(chunk) : chunk;
        onProgress();
      }
      if (size !== body.length) {
        throw new SteadyError("refused", `The data to upload is not the ${body.length} bytes that were expected.`);
      }
    } catch (error) {
      if (this.stream.destroyed) return;
      this.failure =
        error instanceof SteadyError
          ? error
          : new SteadyError("refused", `Could not read the data to upload: ${messageOf(error)}`);
      throw this.failure;
    }
    if (held) yield held;
  }
}
