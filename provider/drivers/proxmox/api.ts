import type { z } from "zod";
import { SteadyError } from "../../errors";
import { retry } from "../../retry";
import { type Clock, HOUR } from "../../time";
import { HttpClient, type HttpReply, type HttpRequest, type StreamedBody } from "../../transport/http";
import type { ProxmoxConnection, ProxmoxLogin } from "./connection";
import { failure, lostRace, textOf } from "./failures";
import { ANYTHING, ENVELOPE, TICKET, UPID } from "./replies";

export type Method = "GET" | "POST" | "PUT" | "DELETE";
export type Params = Record<string, string | number | boolean | undefined>;

interface Credential {
  /** `user@realm`, or `user@realm!name` for a token. */
  id: string;
  headers: Record<string, string>;
  /** When to replace a ticket. */
  renewAt: number;
}

/** Half of a ticket's life. */
const RENEW_AFTER = HOUR;
const FORM = { "Content-Type": "application/x-www-form-urlencoded" };

/** A template tag that escapes each value, so that it stays one segment of the path. */
export function route(parts: TemplateStringsArray, ...segments: (string | number)[]): string {
  return String.raw(parts, ...segments.map(encodeURIComponent));
}

function encode(params: Params): string {
  const given = Object.entries(params).filter(([, value]) => value !== undefined);
  const pairs = given.map(([key, value]) => [key, String(typeof value === "boolean" ? Number(value) : value)]);
  return new URLSearchParams(pairs as [string, string][]).toString();
}

function idOf(login: ProxmoxLogin): string {
  return "token" in login ? login.token.replace(/(![^=]+)=.*$/, "$1") : login.username;
}

/** Proxmox's REST API, logged in on first use. */
export class Api {
  readonly label: string;
  private readonly http: HttpClient;
  /** The logins that are still worth trying. */
  private logins: ProxmoxLogin[];
  /** The ids of those that have worked. A realm's server may be down for a while, so these are never given up. */
  private readonly proven = new Set<string>();
  private credential?: Promise<Credential>;

  constructor(
    private readonly connection: ProxmoxConnection,
    private readonly clock: Clock,
  ) {
    const { urls, tls = {}, logins } = connection;
    this.label = `Proxmox at ${urls[0]}`;
    this.logins = logins;
    this.http = new HttpClient({ urls, tls, clock, isNodeDown: ({ status }) => [502, 503].includes(status) });
  }

  get<T>(path: string, reply: z.ZodType<T>, params?: Params): Promise<T> {
    return this.call("GET", path, reply, params);
  }

  /** A read that goes to a guest, and takes three seconds if the guest doesn't answer. */
  askGuest<T>(path: string, reply: z.ZodType<T>): Promise<T> {
    return this.send(path, reply, { method: "GET", path, slow: true });
  }

  /** A write that is done when it returns, and has no result. */
  async write(method: Method, path: string, params?: Params): Promise<void> {
    await this.call(method, path, ANYTHING, params);
  }

  call<T>(method: Method, path: string, reply: z.ZodType<T>, params: Params = {}): Promise<T> {
    const encoded = encode(params);
    const inBody = method === "POST" || method === "PUT";
    return this.send(
      path,
      reply,
      inBody ? { method, path, headers: FORM, body: encoded } : { method, path: encoded ? `${path}?${encoded}` : path },
    );
  }

  /** Gives the id of the task that stores the file. */
  upload(path: string, contentType: string, body: StreamedBody): Promise<string> {
    return this.send(path, UPID, { method: "POST", path, headers: { "Content-Type": contentType }, body });
  }

  /** Who the requests are made as. */
  async caller(): Promise<string> {
    if (this.logins.length > 1) await this.get("/version", ANYTHING);
    return (await this.current()).id;
  }

  close(): void {
    this.http.close();
  }

  private send<T>(path: string, schema: z.ZodType<T>, request: HttpRequest): Promise<T> {
    const when = (error: unknown): boolean => lostRace(error, `${request.method} ${path}`);
    return retry(this.clock, { tries: 8, firstPause: 50, when }, () => this.sendLoggedIn(path, schema, request));
  }

  private async sendLoggedIn<T>(path: string, schema: z.ZodType<T>, request: HttpRequest): Promise<T> {
    for (let renewed = false; ;) {
      const credential = await this.current();
      const reply = await this.transmit({ ...request, headers: { ...request.headers, ...credential.headers } });
      if (reply.status !== 401) {
        this.proven.add(credential.id);
        return this.dataOf(reply, schema, `${request.method} ${path}`, credential.id);
      }

      // A rejected request was not carried out, so it can be sent again.
      const isTicket = credential.renewAt < Infinity;
      if (isTicket && renewed) throw new SteadyError("denied", `${this.label} rejects the ticket that it just issued.`);
      if (!isTicket && this.logins.length === 1 && this.proven.has(credential.id)) throw this.rejection();
      renewed = isTicket;
      if (!isTicket) this.logins = this.logins.filter((login) => !("token" in login && isSentAs(login, credential)));
      await this.retire(credential);
    }
  }

  private transmit(request: HttpRequest): Promise<HttpReply> {
    return this.http.request({ ...request, path: `/api2/json${request.path}` });
  }

  private dataOf<T>(reply: HttpReply, schema: z.ZodType<T>, call: string, login: string): T {
    if (reply.status !== 200) throw failure(call, login, textOf(reply), reply.status);
    const parsed = schema.safeParse(this.unwrap(reply));
    if (parsed.success) return parsed.data;
    // zod's messages give types and no values, so they can't show a secret.
    const [problem] = parsed.error.issues.map(({ path, message }) => `${["data", ...path].join(".")}: ${message}`);
    const message = `${this.label} answered ${call} in a form that we don't know (${problem}).`;
    throw new SteadyError("refused", `${message} Please report this, with your version of Proxmox.`);
  }

  private unwrap(reply: HttpReply): unknown {
    try {
      return ENVELOPE.parse(JSON.parse(reply.text)).data;
    } catch {
      throw new SteadyError("unreachable", `${this.label} doesn't answer like Proxmox. Check \`url\` and its port.`);
    }
  }

  private async current(): Promise<Credential> {
    const pending = (this.credential ??= this.logIn());
    const credential = await pending.catch((error: unknown) => {
      if (this.credential === pending) this.credential = undefined;
      throw error;
    });
    if (this.clock.now() < credential.renewAt) return credential;
    await this.retire(credential);
    return this.current();
  }

  /** Drops a credential, unless another request has already replaced it. */
  private async retire(credential: Credential): Promise<void> {
    const pending = this.credential;
    if ((await pending) === credential && this.credential === pending) this.credential = undefined;
  }

  private async logIn(): Promise<Credential> {
    for (const login of this.logins) {
      if ("token" in login) return { id: idOf(login), headers: tokenHeader(login.token), renewAt: Infinity };
      const body = encode({ username: login.username, password: login.password });
      const reply = await this.transmit({
        method: "POST",
        path: "/access/ticket",
        headers: FORM,
        body,
        repeatable: true,
      });
      if (reply.status !== 401) {
        const credential = this.ticketIn(reply, login.username);
        this.proven.add(idOf(login));
        return credential;
      }
      if (!this.proven.has(idOf(login))) this.logins = this.logins.filter((other) => other !== login);
    }
    throw this.rejection();
  }

  private ticketIn(reply: HttpReply, login: string): Credential {
    const { username, ticket, CSRFPreventionToken, NeedTFA } = this.dataOf(reply, TICKET, "the login", login);
    if (NeedTFA) throw new SteadyError("denied", `${username} needs a second factor to log in. Use an API token.`);
    const headers = { Cookie: `PVEAuthCookie=${ticket}`, CSRFPreventionToken };
    return { id: username, headers, renewAt: this.clock.now() + RENEW_AFTER };
  }

  private rejection(): SteadyError {
    const reasons = this.connection.logins.map((login) => {
      if ("token" in login) return `the token ${idOf(login)}: check its secret, and that it exists and hasn't expired`;
      const realm = login.username.includes("@") ? "" : `, and add the realm, as in "${login.username}@pam"`;
      return `the login as ${login.username}: check the password${realm}`;
    });
    return new SteadyError("denied", `${this.label} rejected ${[...new Set(reasons)].join("; and ")}.`);
  }
}

function tokenHeader(token: string): Record<string, string> {
  return { Authorization: `PVEAPIToken=${token}` };
}

function isSentAs({ token }: { token: string }, { headers }: Credential): boolean {
  return headers.Authorization === tokenHeader(token).Authorization;
}
