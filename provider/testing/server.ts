import { once, setMaxListeners } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import { createServer, type Server } from "node:https";
import type { AddressInfo, Socket } from "node:net";
import { loopbackCertificate, type Certificate } from "./certificate";
import { pause, wallClock, type SimulatorClock } from "./clock";
import type { LoggedRequest, Reply } from "./exchange";
import { Faults, type Fault } from "./faults";

export type TaskFault = Extract<Fault, { kind: "fail-task" }>;

/** The half of a simulator that knows one platform. */
export interface Platform {
  /**
   * Consumes the body as a stream, and adds what it holds to `request.params`, which starts as the query.
   * It must change nothing: the returned function does that, unless a fault strikes first.
   */
  receive(request: LoggedRequest, body: IncomingMessage): Promise<(taskFault?: TaskFault) => Reply | Promise<Reply>>;
  /** An error in the platform's own shape. */
  refusal(status: number, message: string): Reply;
  expireLogins(): void;
}

export interface ServerOptions {
  clock?: SimulatorClock;
  /** How many of the latest requests the log keeps. Default: all. */
  keepRequests?: number;
  /** Called when a request has been read. */
  onRequest?: (request: LoggedRequest) => void;
  /** Called when a request has been handled, even if its reply is then lost. */
  onReply?: (request: LoggedRequest) => void;
}

/** One node's address. It keeps its port when it goes down and comes back. */
export class Listener {
  private port = 0;
  private readonly sockets = new Set<Socket>();

  constructor(private readonly server: Server) {
    server.on("connection", (socket: Socket) => {
      this.sockets.add(socket);
      socket.on("close", () => this.sockets.delete(socket));
    });
  }

  get url(): string {
    return `https://127.0.0.1:${this.port}`;
  }

  async up(): Promise<void> {
    if (this.server.listening) return;
    await once(this.server.listen(this.port, "127.0.0.1"), "listening");
    this.port = (this.server.address() as AddressInfo).port;
  }

  /** Cuts every connection and refuses new ones. */
  async down(): Promise<void> {
    if (!this.server.listening) return;
    const closed = once(this.server.close(), "close");
    for (const socket of this.sockets) socket.destroy();
    await closed;
  }
}

/** HTTPS on loopback, with a request log and fault injection, in front of a simulated platform. */
export class SimulatorServer {
  readonly requests: LoggedRequest[] = [];
  readonly faults = new Faults();
  readonly clock: SimulatorClock;
  onRequest: ServerOptions["onRequest"];
  onReply: ServerOptions["onReply"];
  private readonly listeners: Listener[] = [];
  private readonly closing = new AbortController();
  private readonly keepRequests: number;
  private received = 0;
  private crash?: { error: unknown };

  static async create(options: ServerOptions = {}): Promise<SimulatorServer> {
    return new SimulatorServer(loopbackCertificate(), options);
  }

  private constructor(
    private readonly certificate: Certificate,
    options: ServerOptions,
  ) {
    this.clock = options.clock ?? wallClock;
    this.keepRequests = options.keepRequests ?? Infinity;
    this.onRequest = options.onRequest;
    this.onReply = options.onReply;
    setMaxListeners(0, this.signal);
  }

  /** The certificate as PEM. It is its own authority. */
  get ca(): string {
    return this.certificate.cert;
  }

  get fingerprint(): string {
    return this.certificate.fingerprint;
  }

  /** Aborts on `close`. Pass it to every sleep, so that nothing outlives the simulator. */
  get signal(): AbortSignal {
    return this.closing.signal;
  }

  /** Serves the platform on a free port. Call it once for each node. */
  async listen(name: string, platform: Platform): Promise<Listener> {
    const { key, cert } = this.certificate;
    const server = createServer({ key, cert, requestTimeout: 0 }, (incoming, response) => {
      this.serve(name, platform, incoming, response).catch((error: unknown) => {
        const clientLeft = incoming.errored === error;
        if (!clientLeft) this.reportCrash(error);
        response.destroy();
      });
    });
    const listener = new Listener(server);
    this.listeners.push(listener);
    await listener.up();
    return listener;
  }

  async down(): Promise<void> {
    await Promise.all(this.listeners.map((listener) => listener.down()));
  }

  async up(): Promise<void> {
    await Promise.all(this.listeners.map((listener) => listener.up()));
  }

  /** Keeps an error from a hook or from the simulator itself, which a retrying client would hide, for `close`. */
  reportCrash(error: unknown): void {
    if (!this.signal.aborted) this.crash ??= { error };
  }

  /** Stops everything. Rejects if a hook, an observer or the simulator itself threw. */
  async close(): Promise<void> {
    this.closing.abort();
    await this.down();
    if (this.crash) throw this.crash.error;
  }

  private async serve(
    listener: string,
    platform: Platform,
    incoming: IncomingMessage,
    response: ServerResponse,
  ): Promise<void> {
    const request = this.log(listener, incoming);
    const handle = await platform.receive(request, incoming);
    this.onRequest?.(request);

    const { before, after, faults } = this.faults.planFor(request);
    const [fault] = faults;
    if (fault) request.fault = fault.kind;
    const { latency } = this.faults;
    await pause(this.clock, typeof latency === "number" ? latency : latency(request), this.signal);
    for (const hook of before) await hook(request);

    if (fault?.kind === "drop") return void response.destroy();
    if (fault?.kind === "hang" && !fault.afterEffect) return;
    if (fault?.kind === "expire-login") platform.expireLogins();
    const reply =
      fault?.kind === "refuse"
        ? platform.refusal(fault.status, fault.message)
        : await handle(fault?.kind === "fail-task" ? fault : undefined);

    Object.assign(request, { status: reply.status, reason: reply.reason, reply: reply.body ?? reply.text });
    this.onReply?.(request);
    for (const hook of after) await hook(request);

    if (fault?.kind === "hang") return;
    if (fault?.kind !== "lose-reply") send(response, reply);
    else if (fault.status) send(response, platform.refusal(fault.status, "Connection timed out"));
    else response.destroy();
  }

  private log(listener: string, { method = "GET", url = "/", headers }: IncomingMessage): LoggedRequest {
    const [path = "/", ...query] = url.split("?");
    const params = Object.fromEntries(new URLSearchParams(query.join("?")));
    const request = { index: this.received++, time: this.clock.now(), listener, method, path, headers, params };
    if (this.requests.push(request) > this.keepRequests) this.requests.shift();
    return request;
  }
}

function send(response: ServerResponse, { status, reason, headers, body, text = "" }: Reply): void {
  const content = Buffer.from(body === undefined ? text : JSON.stringify(body));
  // Node refuses a reason phrase with control characters or anything past Latin-1.
  if (reason) response.statusMessage = reason.replace(/[^ -~]/g, "?");
  response.writeHead(status, {
    ...(body === undefined ? {} : { "content-type": "application/json;charset=UTF-8" }),
    "content-length": content.length,
    ...headers,
  });
  response.end(content);
}
