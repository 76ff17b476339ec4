import { z } from "zod";
import { failedAs, SteadyError } from "../../errors";
import { type Clock, SECOND } from "../../time";
import { HttpClient, type HttpReply, type HttpRequest, HttpUnreachable } from "../../transport/http";
import type { PasswordLogin } from "../https-connection";
import type { HypercoreConnection } from "./connection";
import { parseJson, reasonIn } from "./replies";

const BASE = "/rest/v1";
const LOGIN_TIMEOUT = 30 * SECOND;
const LOGOUT_TIMEOUT = 5 * SECOND;
/** A session may end at any moment, and a node that we fail over to may not know it. */
const MAX_RENEWALS = 2;

const loginReply = z.object({ sessionID: z.string().min(1) });

type Headers = Record<string, string>;

/** A node that is being updated still has its web server, which answers with a page. */
function isNodeDown({ status, text }: HttpReply): boolean {
  return [502, 503, 504].includes(status) || ((status === 200 || status >= 500) && text.trimStart().startsWith("<"));
}

/**
 * Sends requests as one user. Pulumi may kill the provider with no warning, and accounts have a session limit, so the
 * default is Basic authentication, which opens no session. A session is renewed when it has ended, and ended by `close`.
 */
export class Session {
  private readonly http: HttpClient;
  /** The first is in use. Those that the cluster rejects are dropped, except for the last. */
  private readonly logins: PasswordLogin[];
  private credentials?: Promise<Headers>;
  private everAccepted = false;

  constructor(
    private readonly connection: HypercoreConnection,
    private readonly label: string,
    clock: Clock,
  ) {
    this.http = new HttpClient({ urls: connection.urls, tls: connection.tls ?? {}, clock, isNodeDown });
    this.logins = [...connection.logins];
  }

  get username(): string {
    return this.login.username;
  }

  /** Resolves for any status but 401, which never means that a write was applied. */
  async request(request: HttpRequest): Promise<HttpReply> {
    for (let renewals = 0; ; renewals++) {
      const credentials = (this.credentials ??= this.authenticate());
      const headers = { ...request.headers, ...(await credentials) };
      const reply = await this.http.request({ ...request, path: BASE + request.path, headers });
      if (reply.status !== 401) {
        this.everAccepted = true;
        return reply;
      }
      if (renewals === MAX_RENEWALS) throw this.rejection();
      if (this.credentials === credentials) this.credentials = undefined;
    }
  }

  /** A later request logs in again, even one that comes before this has ended. */
  async close(): Promise<void> {
    const { credentials } = this;
    this.credentials = undefined;
    const headers = await credentials?.catch(() => undefined);
    if (headers && !this.isBasic) {
      // A session that can't be ended expires by itself.
      await this.http
        .request({ method: "POST", path: `${BASE}/logout`, headers, timeout: LOGOUT_TIMEOUT })
        .catch(() => {});
    }
    if (!this.credentials) this.http.close();
  }

  private get isBasic(): boolean {
    const { auth, oidc } = this.connection;
    // Basic authentication ends the user name at its first colon.
    return auth ? auth === "basic" : !oidc && !this.username.includes(":");
  }

  private get login(): PasswordLogin {
    return this.logins[0] as PasswordLogin;
  }

  private moveToNextLogin(): boolean {
    return this.logins.length > 1 && this.logins.shift() !== undefined;
  }

  private async authenticate(): Promise<Headers> {
    if (this.isBasic && this.connection.oidc) {
      throw new SteadyError("refused", 'hypervisor.oidc needs a session: leave out auth: "basic".');
    }
    try {
      return await this.logIn();
    } catch (error) {
      // A password that never worked is tried once per run, so that many resources can't lock the account.
      if (this.everAccepted || !failedAs(error, "denied")) this.credentials = undefined;
      // Whatever became of the login, the request that waited for it was not sent.
      throw error instanceof HttpUnreachable ? new HttpUnreachable(error.message, false) : error;
    }
  }

  /** Finds the first login that the cluster accepts, and gives the headers that prove it. */
  private async logIn(): Promise<Headers> {
    const { username, password } = this.login;
    const basic = { Authorization: `Basic ${Buffer.from(`${username}:${password}`).toString("base64")}` };
    const request = this.isBasic
      ? { method: "GET", path: `${BASE}/Cluster`, headers: basic }
      : {
          method: "POST",
          path: `${BASE}/login`,
          headers: { "Content-Type": "application/json" },
          body: JSON.stringify({ username, password, useOIDC: this.connection.oidc ?? false }),
        };
    const reply = await this.http.request({ ...request, timeout: LOGIN_TIMEOUT, repeatable: true });
    // Any other fault is left to the request itself, which can name a missing role.
    if (this.isBasic && reply.status !== 401) return basic;
    if (reply.status === 401 || reply.status === 403) {
      if (this.moveToNextLogin()) return this.logIn();
      throw this.rejection();
    }
    const session = loginReply.safeParse(parseJson(reply.text));
    if (reply.status === 200 && session.success) return { Cookie: `sessionID=${session.data.sessionID}` };

    const reason = reasonIn(reply, [this.login.password]);
    if (reply.status >= 500) throw new SteadyError("busy", `${this.label} could not log anyone in: ${reason}.`);
    throw new SteadyError(
      "refused",
      `${this.label} gave no session (${reason}). Check that url names a HyperCore node.`,
    );
  }

  private rejection(): SteadyError {
    const provider = this.connection.oidc ? "the cluster's OIDC settings" : "whether it needs oidc: true";
    const limit = this.isBasic ? "" : " The user's session limit may also have been reached.";
    const advice = `Check the username, the password, and ${provider}.${limit}`;
    return new SteadyError("denied", `${this.label} rejected the login of "${this.username}". ${advice}`);
  }
}
