import type { IncomingHttpHeaders } from "node:http";

/** One entry in a simulator's request log. `status` and `reply` appear once the request has been handled. */
export interface LoggedRequest {
  /** Position in the log, from 0. */
  index: number;
  /** Arrival, on the simulator's clock. */
  time: number;
  /** The node whose address was dialled. */
  listener: string;
  method: string;
  /** As sent, without the query. */
  path: string;
  headers: IncomingHttpHeaders;
  /** The query and the body, as the platform reads them. */
  params: Record<string, unknown>;
  status?: number;
  reason?: string;
  reply?: unknown;
  /** The fault that struck this request. After `lose-reply`, the log holds the answer that the client never got. */
  fault?: string;
}

export interface Reply {
  status: number;
  /** The reason phrase, if not the standard one. */
  reason?: string;
  headers?: Record<string, string | string[]>;
  /** Sent as JSON. */
  body?: unknown;
  /** Sent as it is, when there is no `body`. */
  text?: string;
}
