import pLimit from "p-limit";
import { SteadyError } from "../../errors";
import type { Clock } from "../../time";
import { verifyingAgent } from "./agent";
import { type ApiNode, NoReply, send } from "./send";
import { type HttpReply, type HttpRequest, HttpUnreachable, isStreamed, type TlsTrust } from "./types";

export interface HttpClientOptions {
  /** Origins that serve the same API, in the order to try them. */
  urls: string[];
  tls: TlsTrust;
  clock: Clock;
  /** Recognises a reply that comes from a node's front end while the API behind it is down. */
  isNodeDown?: (reply: HttpReply) => boolean;
}

const MAX_CALLS = 16;
const MAX_SLOW_CALLS = 8;
const MAX_UPLOADS = 4;

/** A client for an API that several nodes serve. It stays with a node for as long as that one answers. */
export class HttpClient {
  private readonly nodes: ApiNode[];
  private preferred = 0;
  // Uploads and slow calls queue apart, so that they can't hold up a call to start a VM.
  private readonly calls = pLimit(MAX_CALLS);
  private readonly slowCalls = pLimit(MAX_SLOW_CALLS);
  private readonly uploads = pLimit(MAX_UPLOADS);

  constructor(private readonly options: HttpClientOptions) {
    this.nodes = options.urls
      .map((url) => new URL(url))
      .map((url) => ({ origin: url.origin, agent: verifyingAgent(url, options.tls, options.clock) }));
  }

  /** Resolves for any status. Without a reply it throws `HttpUnreachable`, or "denied" for a certificate. */
  async request(request: HttpRequest): Promise<HttpReply> {
    // Anything else would become part of the host name.
    if (!request.path.startsWith("/")) throw new SteadyError("refused", 'An API path must begin with "/".');
    const queue = isStreamed(request.body) ? this.uploads : request.slow ? this.slowCalls : this.calls;
    return queue(() => this.tryEachNode(request));
  }

  /** Drops the connections. Idle ones never keep the process alive. */
  close(): void {
    for (const { agent } of this.nodes) agent.destroy();
  }

  private async tryEachNode(request: HttpRequest): Promise<HttpReply> {
    const repeatable = request.repeatable ?? request.method.toUpperCase() === "GET";
    const failures = new Map<string, NoReply>();
    let sent = false;

    for (const node of [...this.nodes.slice(this.preferred), ...this.nodes.slice(0, this.preferred)]) {
      let outcome = await this.attempt(node, request);
      if (repeatable && outcome instanceof NoReply && outcome.how === "cut off") {
        // Most often the server had just closed a kept-alive connection.
        sent = true;
        outcome = await this.attempt(node, request);
      }
      const index = this.nodes.indexOf(node);
      if (!(outcome instanceof NoReply)) {
        this.preferred = index;
        return outcome;
      }
      if (this.preferred === index) this.preferred = (index + 1) % this.nodes.length;
      failures.set(node.origin, outcome);
      sent ||= outcome.sent;
      if (sent && !repeatable) break;
    }
    throw explain(request, failures, sent, repeatable);
  }

  private async attempt(node: ApiNode, request: HttpRequest): Promise<HttpReply | NoReply> {
    const outcome = await send(node, request, this.options.clock);
    if (outcome instanceof NoReply || !this.options.isNodeDown?.(outcome)) return outcome;
    return new NoReply("unanswered", `its API is down (${`${outcome.status} ${outcome.reason}`.trim()})`);
  }
}

function explain(request: HttpRequest, failures: Map<string, NoReply>, sent: boolean, repeatable: boolean): Error {
  const reasons = [...failures].map(([origin, { why }]) => `Could not reach ${origin}: ${why}.`).join(" ");
  if (!sent && [...failures.values()].some(({ how }) => how === "untrusted")) return new SteadyError("denied", reasons);

  const advice =
    sent && !repeatable
      ? `${request.method.toUpperCase()} ${request.path.split("?")[0]} was sent and may have been applied.`
      : "Check `url`, and that the hypervisor is up.";
  return new HttpUnreachable(`${reasons} ${advice}`, sent);
}
