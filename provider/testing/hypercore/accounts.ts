import { randomUUID } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import type { Login, NewUser, UserPatch } from "./bodies";
import { type Cluster, copyGiven } from "./cluster";
import { failure, internalError, required } from "./failures";
import { NO_TASK, type Result } from "./tasks";

const ROLE_NAMES = [
  "Admin",
  "Read",
  "Backup",
  "VM Create/Edit",
  "VM Delete",
  "VM Power Controls",
  "Cluster Settings",
  "Cluster Shutdown",
] as const;

export type RoleName = (typeof ROLE_NAMES)[number];

export interface User {
  uuid: string;
  username: string;
  password: string;
  fullName: string;
  roleUUIDs: string[];
  /** 0 is no limit. */
  sessionLimit: number;
  /** Seconds. 0 is the cluster's default. */
  sessionExpiration: number;
  /** Known only to the identity provider: not listed, and logs in only with `useOIDC`. */
  oidc: boolean;
}

interface Session {
  id: string;
  user: User;
  expiresAt: number;
}

function unauthorized(): Error {
  return failure(401, "Invalid session or credentials");
}

/** Users, roles and logins. Changes to them take effect at once, with no task. */
export class Accounts {
  readonly roles = ROLE_NAMES.map((name) => ({ uuid: randomUUID(), name }));
  readonly users = new Map<string, User>();
  private sessions: Session[] = [];

  constructor(private readonly cluster: Cluster) {}

  liveSessions(): Session[] {
    const { now } = this.cluster.timeline;
    this.sessions = this.sessions.filter(({ user, expiresAt }) => now < expiresAt && this.users.has(user.uuid));
    return this.sessions;
  }

  endSessions(which: (session: Session) => boolean): void {
    this.sessions = this.sessions.filter((session) => !which(session));
  }

  login({ username, password, useOIDC = false }: Login): { sessionID: string } {
    const { behaviour, timeline } = this.cluster;
    const user = this.verify(username, password, useOIDC);
    const own = this.liveSessions().filter((session) => session.user === user);
    if (user.sessionLimit > 0 && own.length >= user.sessionLimit) {
      if (behaviour.atSessionLimit === "refuse") throw unauthorized();
      this.endSessions((session) => session === own[0]);
    }
    const id = randomUUID();
    this.sessions.push({
      id,
      user,
      expiresAt: timeline.now + (user.sessionExpiration * 1000 || behaviour.sessionLifetime),
    });
    return { sessionID: id };
  }

  logout(headers: IncomingHttpHeaders): void {
    this.endSessions(({ id }) => id === sessionIdIn(headers));
  }

  authenticate(headers: IncomingHttpHeaders): User {
    const basic = /^Basic (.*)$/i.exec(headers.authorization ?? "")?.[1];
    if (basic !== undefined) {
      const [username = "", ...password] = Buffer.from(basic, "base64").toString().split(":");
      return this.verify(username, password.join(":"), false);
    }
    const wanted = sessionIdIn(headers);
    const session = this.liveSessions().find(({ id }) => id === wanted);
    if (!session) throw unauthorized();
    return session.user;
  }

  rolesOf(user: User): RoleName[] {
    return this.roles.filter((role) => user.roleUUIDs.includes(role.uuid)).map((role) => role.name);
  }

  authorize(user: User, needed: RoleName): void {
    const held = this.rolesOf(user);
    const mayRead = needed === "Read" && held.length > 0 && this.cluster.behaviour.everyRoleCanRead;
    if (!mayRead && !held.includes(needed) && !held.includes("Admin")) throw failure(403, "Permission denied");
  }

  add(fields: NewUser, oidc = false): User {
    const defaults = { password: "", fullName: "", roleUUIDs: [], sessionLimit: 0, sessionExpiration: 0 };
    const user: User = { ...defaults, uuid: randomUUID(), username: fields.username, oidc };
    assign(user, fields);
    this.users.set(user.uuid, user);
    return user;
  }

  create(fields: NewUser): Result {
    this.check({ password: "", ...fields });
    return { taskTag: "", createdUUID: this.add(fields).uuid };
  }

  patch(uuid: string, patch: UserPatch): Result {
    const user = required(this.users.get(uuid));
    this.check(patch, user);
    assign(user, patch);
    if (patch.password !== undefined && this.cluster.behaviour.passwordChangeEndsSessions) {
      this.endSessions((session) => session.user === user);
    }
    return NO_TASK;
  }

  delete(uuid: string): Result {
    if (!this.users.delete(uuid)) throw internalError();
    return NO_TASK;
  }

  private check({ username, password, roleUUIDs = [] }: UserPatch, self?: User): void {
    const isTaken = [...this.users.values()].some((user) => user !== self && !user.oidc && user.username === username);
    if (username === "" || isTaken) throw internalError();
    if (roleUUIDs.some((uuid) => !this.roles.some((role) => role.uuid === uuid))) throw internalError();
    if (password !== undefined && password.length < this.cluster.behaviour.minPasswordLength) {
      throw failure(400, "The password is too short");
    }
  }

  private verify(username: string, password: string, oidc: boolean): User {
    const user = [...this.users.values()].find((known) => known.username === username && known.oidc === oidc);
    if (user?.password !== password) throw unauthorized();
    return user;
  }
}

function assign(user: User, fields: UserPatch): void {
  copyGiven(user, fields, ["username", "password", "fullName", "roleUUIDs", "sessionLimit", "sessionExpiration"]);
}

function sessionIdIn(headers: IncomingHttpHeaders): string | undefined {
  return /(?:^|;\s*)sessionID=([^;]*)/.exec(headers.cookie ?? "")?.[1];
}
