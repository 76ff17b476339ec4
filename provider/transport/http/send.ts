import http from "node:http";
import https from "node:https";
import axios, { type AxiosResponse, isAxiosError, type RawAxiosRequestHeaders } from "axios";
import { failedAs, SteadyError } from "../../errors";
import { logCall } from "../../log";
import { type Clock, formatDuration, MINUTE } from "../../time";
import { networkProblem } from "../network-errors";
import { IdleTimeout } from "./idle-timeout";
import { type HttpReply, type HttpRequest, isStreamed, USER_AGENT } from "./types";
import { Upload } from "./upload";

const MAX_REPLY_MIB = 64;

/** Bodies pass through as they are, any status is a reply, and credentials reach neither a proxy nor a redirect. */
const api = axios.create({
  adapter: "http",
  proxy: false,
  maxRedirects: 0,
  validateStatus: null,
  responseType: "text",
  maxContentLength: MAX_REPLY_MIB * 2 ** 20,
  transformRequest: [],
  transformResponse: [],
  headers: { "User-Agent": USER_AGENT, "Accept-Encoding": "gzip", "Content-Type": false },
});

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

/** Sends a request to one node, once. It throws only what another attempt would not cure. */
export function send(node: ApiNode, request: HttpRequest, clock: Clock): Promise<HttpReply | NoReply> {
  return logCall(
    `${request.method.toUpperCase()} ${node.origin}${request.path.split("?")[0]}`,
    () => attempt(node, request, clock),
    (outcome) => (outcome instanceof NoReply ? `${outcome.how}: ${outcome.why}` : String(outcome.status)),
  );
}

async function attempt({ origin, agent }: ApiNode, request: HttpRequest, clock: Clock): Promise<HttpReply | NoReply> {
  const { method, path, body, timeout = MINUTE } = request;
  const idle = new IdleTimeout(clock, timeout);
  const upload = isStreamed(body) ? new Upload(body, () => idle.restart()) : undefined;
  const transport = new WatchedTransport();
  try {
    const response = await api.request<string>({
      method,
      url: origin + path,
      headers: headersFor(request),
      data: upload?.stream ?? body,
      httpAgent: agent,
      httpsAgent: agent,
      transport,
      signal: idle.signal,
    });
    return toReply(response);
  } catch (error) {
    if (upload?.failure) throw upload.failure;
    if (!idle.signal.aborted) return noReplyFor(error, origin, transport.connected);
    return new NoReply(transport.connected ? "unanswered" : "unsent", `no answer within ${formatDuration(timeout)}`);
  } finally {
    idle.stop();
    upload?.stop();
    transport.dropIfUnfinished();
  }
}

/** Node's own transport, with the one fact that axios doesn't report: whether the request got a connection. */
class WatchedTransport {
  connected = false;
  private outgoing?: http.ClientRequest;

  request(options: http.RequestOptions, onResponse: (response: http.IncomingMessage) => void): http.ClientRequest {
    this.outgoing = (options.protocol === "https:" ? https : http).request(options, onResponse);
    return this.outgoing.on("socket", () => (this.connected = true));
  }

  /** A server may answer before it has read the body, which leaves the connection unusable. */
  dropIfUnfinished(): void {
    if (!this.outgoing?.writableEnded) this.outgoing?.destroy();
  }
}

function headersFor({ headers, body }: HttpRequest): RawAxiosRequestHeaders {
  return isStreamed(body) ? { ...headers, "Content-Length": body.length } : { ...headers };
}

function toReply({ status, statusText, headers, data }: AxiosResponse<string>): HttpReply {
  const joined = Object.entries(headers).map(([name, value]) => [name, [value].flat().join(", ")]);
  return { status, reason: statusText, headers: Object.fromEntries(joined), text: data };
}

/** An error of axios holds the request's credentials, so it is never passed on. */
function noReplyFor(error: unknown, origin: string, sent: boolean): NoReply {
  if (isAxiosError(error) && error.message.startsWith("maxContentLength")) {
    throw new SteadyError("refused", `${origin} sent a reply over the limit of ${MAX_REPLY_MIB} MiB.`);
  }
  const cause = (isAxiosError(error) && error.cause) || error;
  if (failedAs(cause, "denied")) return new NoReply("untrusted", cause.message);
  return new NoReply(sent ? "cut off" : "unsent", networkProblem(cause));
}
