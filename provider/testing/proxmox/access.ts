import { randomBytes, randomUUID } from "node:crypto";
import { badParameters, fail, forbidden } from "./errors";
import type { ProxmoxVersion } from "./options";
import { builtInRoles } from "./roles";

export const ROOT = "root@pam";

export interface Token {
  secret: string;
  privsep: number;
  /** Epoch seconds; 0 is never. */
  expire: number;
  comment?: string;
}

export interface User {
  password?: string;
  enable: number;
  expire: number;
  comment?: string;
  tokens: Map<string, Token>;
}

export interface AclEntry {
  path: string;
  /** A user, or a token as `user@realm!name`. */
  ugid: string;
  roleid: string;
  propagate: number;
}

/** Privileges or roles, each with 1 if it propagates. */
type Grants = Map<string, number>;

const ACL_PATH =
  /^\/(access(\/groups|\/realm)?(\/[^/]+)?|nodes(\/[^/]+)?|pool(\/[^/]+){0,3}|sdn(\/[^/]+){0,4}|storage(\/[^/]+)?|vms(\/[1-9]\d{2,})?|mapping(\/[^/]+){0,2})?$/;

export function normalPath(path: string): string {
  return `/${path.split("/").filter(Boolean).join("/")}`;
}

/** Users, tokens, tickets, roles and ACLs. */
export class Access {
  readonly users = new Map<string, User>();
  readonly roles: Map<string, string[]>;
  readonly builtIn: Set<string>;
  readonly tickets = new Map<string, { userid: string; issued: number }>();
  /** CSRF tokens belong to a user, not to one ticket. */
  readonly csrfTokens = new Map<string, { userid: string; issued: number }>();
  private readonly acl = new Map<string, Map<string, Grants>>();

  constructor(
    version: ProxmoxVersion,
    private readonly poolOf: (path: string) => string | undefined,
  ) {
    this.roles = builtInRoles(version);
    this.builtIn = new Set(this.roles.keys());
  }

  get allPrivileges(): string[] {
    return this.roles.get("Administrator") ?? [];
  }

  addUser(userid: string, fields: Partial<User> = {}): void {
    if (this.users.has(userid)) fail(`create user failed: user '${userid}' already exists`);
    this.users.set(userid, { enable: 1, expire: 0, tokens: new Map(), ...fields });
  }

  user(userid: string): User {
    return this.users.get(userid) ?? fail(`no such user ('${userid}')`);
  }

  removeUser(userid: string): void {
    for (const name of this.user(userid).tokens.keys()) this.removeToken(`${userid}!${name}`);
    this.users.delete(userid);
    this.revokeAll(userid);
  }

  addToken(tokenid: string, fields: Partial<Token> = {}): Token {
    const [userid = "", name = ""] = tokenid.split("!");
    const { tokens } = this.user(userid);
    if (tokens.has(name)) badParameters({ tokenid: "Token already exists." });
    const token = { secret: randomUUID(), privsep: 1, expire: 0, ...fields };
    tokens.set(name, token);
    return token;
  }

  token(tokenid: string): Token {
    const [userid = "", name = ""] = tokenid.split("!");
    return this.user(userid).tokens.get(name) ?? fail(`no such token '${name}' for user '${userid}'`);
  }

  removeToken(tokenid: string): void {
    const [userid = "", name = ""] = tokenid.split("!");
    this.token(tokenid);
    this.user(userid).tokens.delete(name);
    this.revokeAll(tokenid);
  }

  issueTicket(userid: string, now: number): { ticket: string; CSRFPreventionToken: string } {
    const stamp = Math.floor(now / 1000)
      .toString(16)
      .toUpperCase();
    const ticket = `PVE:${userid}:${stamp}::${randomBytes(64).toString("base64")}`;
    const CSRFPreventionToken = `${stamp}:${randomBytes(30).toString("base64")}`;
    this.tickets.set(ticket, { userid, issued: now });
    this.csrfTokens.set(CSRFPreventionToken, { userid, issued: now });
    return { ticket, CSRFPreventionToken };
  }

  setRole(roleid: string, privileges: string[]): void {
    const unknown = privileges.find((privilege) => !this.allPrivileges.includes(privilege));
    if (unknown) badParameters({ privs: `invalid format - invalid privilege '${unknown}'\n` });
    this.roles.set(roleid, [...new Set(privileges)].sort());
  }

  checkPath(path: string): string {
    return ACL_PATH.test(normalPath(path)) ? normalPath(path) : badParameters({ path: `invalid ACL path '${path}'` });
  }

  grant({ path, ugid, roleid, propagate }: AclEntry): void {
    const holders = this.acl.get(path) ?? new Map<string, Grants>();
    this.acl.set(path, holders.set(ugid, (holders.get(ugid) ?? new Map<string, number>()).set(roleid, propagate)));
  }

  revoke({ path, ugid, roleid }: Omit<AclEntry, "propagate">): void {
    this.acl.get(path)?.get(ugid)?.delete(roleid);
  }

  forgetPath(path: string): void {
    this.acl.delete(path);
  }

  entries(): AclEntry[] {
    return [...this.acl].flatMap(([path, holders]) =>
      [...holders].flatMap(([ugid, roles]) =>
        [...roles].map(([roleid, propagate]) => ({ path, ugid, roleid, propagate })),
      ),
    );
  }

  /** A separated token gets only what both it and its user have. */
  privileges(id: string, path: string): Grants {
    const [userid = "", tokenName] = id.split("!");
    const ofUser = this.ownPrivileges(userid, path);
    if (!tokenName || this.users.get(userid)?.tokens.get(tokenName)?.privsep === 0) return ofUser;
    const shared = [...this.ownPrivileges(id, path)].filter(([privilege]) => ofUser.has(privilege));
    return new Map(
      shared.map(([privilege, propagate]) => [privilege, Math.min(propagate, ofUser.get(privilege) ?? 0)]),
    );
  }

  private ownPrivileges(ugid: string, path: string): Grants {
    const pool = this.poolOf(path);
    const viaPool = pool ? [...this.rolesAt(ugid, `/pool/${pool}`).keys()].map((role) => [role, 0] as const) : [];
    const roles = new Map([...viaPool, ...this.rolesAt(ugid, path)]);
    const privileges: Grants = new Map();
    if (roles.has("NoAccess")) return privileges;
    for (const [role, propagate] of roles) {
      for (const name of this.roles.get(role) ?? []) privileges.set(name, privileges.get(name) || propagate);
    }
    return privileges;
  }

  /** Roles on a deeper path replace the inherited ones; they do not add to them. */
  private rolesAt(ugid: string, path: string): Grants {
    if (ugid === ROOT) return new Map([["Administrator", 1]]);
    const segments = path.split("/").filter(Boolean);
    for (let depth = segments.length; depth >= 0; depth--) {
      const here = this.acl.get(`/${segments.slice(0, depth).join("/")}`)?.get(ugid) ?? [];
      const roles = [...here].filter(([, propagate]) => propagate || depth === segments.length);
      if (roles.length > 0) return new Map(roles);
    }
    return new Map();
  }

  private revokeAll(ugid: string): void {
    for (const holders of this.acl.values()) holders.delete(ugid);
  }
}

/** Whoever sent a request: a user, or a token as `user@realm!name`. */
export class Caller {
  constructor(
    private readonly access: Access,
    readonly id: string,
  ) {}

  /** Root's tokens are not root. */
  get isRoot(): boolean {
    return this.id === ROOT;
  }

  /** True with any one of the privileges. */
  may(path: string, ...privileges: string[]): boolean {
    if (this.isRoot) return true;
    const held = this.access.privileges(this.id, path);
    return privileges.some((privilege) => held.has(privilege));
  }

  need(path: string, ...privileges: string[]): void {
    if (!this.may(path, ...privileges)) forbidden(`${path}, ${privileges.join("|")}`);
  }
}
