import { SteadyError } from "../../errors";
import type { ProxmoxConnection, ProxmoxLogin } from "../../spec/connection";
import { type Clock, HOUR } from "../../time";
import { HttpClient, type HttpReply, type HttpRequest, type StreamedBody } from "../../transport/http";
import { failure, textOf } from "./failures";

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

/** Tags a path, so that whatever is put into it stays one segment. */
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
  /** Those that the server hasn't rejected. */
  private logins: ProxmoxLogin[];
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

  get<T>(path: string, params?: Params): Promise<T> {
    return this.call("GET", path, params);
  }

  /** A read that goes to a guest, and takes three seconds if that is silent. */
  askGuest<T>(path: string): Promise<T> {
    return this.send(path, { method: "GET", path, slow: true });
  }

  call<T>(method: Method, path: string, params: Params = {}): Promise<T> {
    const encoded = encode(params);
    const inBody = method === "POST" || method === "PUT";
    return this.send(
      path,
      inBody ? { method, path, headers: FORM, body: encoded } : { method, path: encoded ? `${path}?${encoded}` : path },
    );
  }

  upload(path: string, contentType: string, body: StreamedBody): Promise<string> {
    return this.send(path, { method: "POST", path, headers: { "Content-Type": contentType }, body });
  }

  /** Who the requests are made as. */
  async caller(): Promise<string> {
    if (this.logins.length > 1) await this.get("/version");
    return (await this.current()).id;
  }

  close(): void {
    this.http.close();
  }

  private async send<T>(path: string, request: HttpRequest): Promise<T> {
    for (let renewed = false; ;) {
      const credential = await this.current();
      const reply = await this.exchange({ ...request, headers: { ...request.headers, ...credential.headers } });
      if (reply.status !== 401) return this.dataOf(reply, `${request.method} ${path}`, credential.id);

      // A rejected request was not carried out, so it can be sent again.
      const isTicket = credential.renewAt < Infinity;
      if (isTicket && renewed) throw new SteadyError("denied", `${this.label} rejects the ticket that it just issued.`);
      renewed = isTicket;
      if (!isTicket) this.logins = this.logins.filter((login) => !("token" in login && isSentAs(login, credential)));
      await this.retire(credential);
    }
  }

  private exchange(request: HttpRequest): Promise<HttpReply> {
    return this.http.request({ ...request, path: `/api2/json${request.path}` });
  }

  private dataOf<T>(reply: HttpReply, call: string, login: string): T {
    if (reply.status !== 200) throw failure(call, login, textOf(reply), reply.status);
    try {
      return (JSON.parse(reply.text) as { data: T }).data;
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

  /** Many requests may find one credential stale, and only the first has it replaced. */
  private async retire(credential: Credential): Promise<void> {
    const pending = this.credential;
    if ((await pending) === credential && this.credential === pending) this.credential = undefined;
  }

  private async logIn(): Promise<Credential> {
    for (const login of this.logins) {
      if ("token" in login) return { id: idOf(login), headers: tokenHeader(login.token), renewAt: Infinity };
      const body = encode({ username: login.username, password: login.password });
      const reply = await this.exchange({
        method: "POST",
        path: "/access/ticket",
        headers: FORM,
        body,
        repeatable: true,
      });
      if (reply.status !== 401) return this.ticketIn(reply, login.username);
      this.logins = this.logins.filter((other) => other !== login);
    }
    throw this.rejection();
  }

  private ticketIn(reply: HttpReply, login: string): Credential {
    type Ticket = { username: string; ticket: string; CSRFPreventionToken: string; NeedTFA?: number };
    const { username, ticket, CSRFPreventionToken, NeedTFA } = this.dataOf<Ticket>(reply, "the login", login);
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
