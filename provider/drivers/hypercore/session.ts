import { failedAs, SteadyError } from "../../errors";
import type { HypercoreConnection, PasswordLogin } from "../../spec/connection";
import { type Clock, SECOND } from "../../time";
import { HttpClient, type HttpReply, type HttpRequest, HttpUnreachable } from "../../transport/http";
import { parseJson, reasonIn } from "./replies";

const BASE = "/rest/v1";
const LOGIN_TIMEOUT = 30 * SECOND;
const LOGOUT_TIMEOUT = 5 * SECOND;
/** A session may end at any moment, and a node that we fail over to may not know it. */
const MAX_RENEWALS = 2;

type Headers = Record<string, string>;

/** A node that is being updated still has its web server, which answers with a page. */
function isNodeDown({ status, text }: HttpReply): boolean {
  return [502, 503, 504].includes(status) || ((status === 200 || status >= 500) && text.trimStart().startsWith("<"));
}

/** Sends requests as somebody: it logs in once, again when the session has ended, and out when it is closed. */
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
      if (this.credentials !== credentials) continue;
      if (this.isBasic && !this.moveToNextLogin()) throw this.rejection();
      this.credentials = undefined;
    }
  }

  async close(): Promise<void> {
    const headers = await this.credentials?.catch(() => undefined);
    this.credentials = undefined;
    if (headers && !this.isBasic) {
      // A session that can't be ended expires by itself.
      await this.http
        .request({ method: "POST", path: `${BASE}/logout`, headers, timeout: LOGOUT_TIMEOUT })
        .catch(() => {});
    }
    this.http.close();
  }

  private get isBasic(): boolean {
    return this.connection.auth === "basic";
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
    if (this.isBasic) {
      const { username, password } = this.login;
      return { Authorization: `Basic ${Buffer.from(`${username}:${password}`).toString("base64")}` };
    }
    try {
      return { Cookie: `sessionID=${await this.logIn()}` };
    } catch (error) {
      // A password that never worked is tried once per run, so that many resources can't lock the account.
      if (this.everAccepted || !failedAs(error, "denied")) this.credentials = undefined;
      // Whatever became of the login, the request that waited for it was not sent.
      throw error instanceof HttpUnreachable ? new HttpUnreachable(error.message, false) : error;
    }
  }

  private async logIn(): Promise<string> {
    const reply = await this.http.request({
      method: "POST",
      path: `${BASE}/login`,
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ ...this.login, useOIDC: this.connection.oidc ?? false }),
      timeout: LOGIN_TIMEOUT,
      repeatable: true,
    });
    if (reply.status === 401 || reply.status === 403) {
      if (this.moveToNextLogin()) return this.logIn();
      throw this.rejection();
    }
    const { sessionID } = (parseJson(reply.text) ?? {}) as { sessionID?: string };
    if (reply.status === 200 && sessionID) return sessionID;

    const reason = reasonIn(reply, [this.login.password]);
    if (reply.status >= 500) throw new SteadyError("busy", `${this.label} could not log anyone in: ${reason}.`);
    throw new SteadyError(
      "refused",
      `${this.label} gave no session (${reason}). Check that url names a HyperCore node.`,
    );
  }

  private rejection(): SteadyError {
    const provider = this.connection.oidc ? "the cluster's OIDC settings" : "whether it needs oidc: true";
    const advice = `Check the username, the password, ${provider}, and the user's session limit.`;
    return new SteadyError("denied", `${this.label} rejected the login of "${this.username}". ${advice}`);
  }
}
