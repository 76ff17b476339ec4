import type { IncomingHttpHeaders } from "node:http";
import { unescape } from "node:querystring";
import type { Cluster } from "./cluster";
import { ApiError } from "./errors";

function refuse(reason: string): never {
  throw new ApiError(401, reason);
}

function unexpired(cluster: Cluster, { expire }: { expire: number }): boolean {
  return expire === 0 || expire >= cluster.seconds();
}

export function isActive(cluster: Cluster, userid: string): boolean {
  const user = cluster.access.users.get(userid);
  return user?.enable === 1 && unexpired(cluster, user);
}

/** The user to whom a ticket or CSRF token was issued, while it lasts. */
export function holderOf(cluster: Cluster, kind: "tickets" | "csrfTokens", secret: string): string | undefined {
  const session = cluster.access[kind].get(secret);
  return session && cluster.now() - session.issued < cluster.timings.ticketLife ? session.userid : undefined;
}

/** The id of the user or token behind a request. */
export function authenticate(cluster: Cluster, method: string, headers: IncomingHttpHeaders): string {
  const ticket = /(?:^|[;\s])PVEAuthCookie=([^;]+)/.exec(headers.cookie ?? "")?.[1];
  const credential = /^PVEAPIToken[= ](.+)$/.exec(headers.authorization ?? "")?.[1];
  if (!ticket) return credential ? tokenIn(cluster, unescape(credential)) : refuse("No ticket");

  const userid = holderOf(cluster, "tickets", unescape(ticket));
  if (!userid || !isActive(cluster, userid)) refuse("Authentication failed!");
  if (method !== "GET" && holderOf(cluster, "csrfTokens", String(headers.csrfpreventiontoken)) !== userid) {
    refuse("Permission denied - invalid csrf token");
  }
  return userid;
}

function tokenIn(cluster: Cluster, credential: string): string {
  const [, userid = "", name = "", secret] = /^([^!]+)!([^=]+)=(.+)$/.exec(credential) ?? [];
  const token = cluster.access.users.get(userid)?.tokens.get(name);
  const valid = token && token.secret === secret && unexpired(cluster, token) && isActive(cluster, userid);
  return valid ? `${userid}!${name}` : refuse("Authentication failed!");
}
