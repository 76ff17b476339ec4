import type { Readable } from "node:stream";
import { SteadyError } from "../../errors";

export const USER_AGENT = "pulumi-steadyvm";

/** With none of these, the certificate must chain to the system's roots. */
export interface TlsTrust {
  /** PEM. It replaces the system's roots. */
  ca?: string;
  /** SHA-256, upper case, with colons. Any one may match, whatever names the certificate holds. */
  fingerprint?: string[];
  insecure?: boolean;
}

export interface StreamedBody {
  /** Called once for each attempt. */
  stream: () => Readable;
  length: number;
}

export interface HttpRequest {
  method: string;
  /** Begins with "/", is already URL-encoded, and may end in a query. */
  path: string;
  headers?: Record<string, string>;
  body?: string | Buffer | StreamedBody;
  /** For each attempt, in milliseconds. For a streamed body it runs from the last progress. Default: one minute. */
  timeout?: number;
  /** Whether it is harmless for the server to get it twice. Default: only for GET. */
  repeatable?: boolean;
  /** Whether the server may take seconds to answer. */
  slow?: boolean;
}

export function isStreamed(body: HttpRequest["body"]): body is StreamedBody {
  return typeof body === "object" && !Buffer.isBuffer(body);
}

export interface HttpReply {
  status: number;
  /** The status line's phrase. */
  reason: string;
  /** Names are in lower case. Repeated headers are joined with ", ". */
  headers: Record<string, string>;
  text: string;
}

/** No node gave a usable answer. */
export class HttpUnreachable extends SteadyError {
  constructor(
    message: string,
    /** False only when it is certain that no server got the request. */
    readonly mayHaveBeenApplied: boolean,
  ) {
    super("unreachable", message);
  }
}
