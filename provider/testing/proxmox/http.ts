import type { IncomingMessage } from "node:http";
import { parse as parseForm, unescape } from "node:querystring";
import { text as readText } from "node:stream/consumers";
import { finished } from "node:stream/promises";
import type { LoggedRequest, Reply } from "../exchange";
import type { Platform, TaskFault } from "../server";
import { Caller } from "./access";
import { findRoute } from "./api";
import type { Cluster } from "./cluster";
import type { FileContent } from "./content";
import { ApiError, badParameters, fail } from "./errors";
import { authenticate } from "./login";
import { readUpload } from "./multipart";
import type { Call, Match } from "./router";
import { problemsIn, type Schema, type Values } from "./schema";
import { Task } from "./tasks";

const PREFIX = "/api2/json";
const LARGEST_BODY = 512 * 1024;
const PROXY_TIMEOUT = 30_000;
const MALFORMED_JSON =
  'malformed JSON string, neither tag, array, object, number, string or atom, at character offset 0 (before "(end of string)") at /usr/share/perl5/PVE/APIServer/AnyEvent.pm';

export interface ApiRequest {
  /** The node that was dialled. */
  listener: string;
  method: string;
  /** Decoded, and without `/api2/json`. */
  path: string;
  raw: Record<string, unknown>;
  callerId: string;
  upload?: FileContent;
  fault?: TaskFault;
}

/** pveproxy: reads bodies, checks credentials, and puts errors in the reason phrase. */
export class ProxmoxHttp implements Platform {
  constructor(private readonly cluster: Cluster) {}

  async receive(request: LoggedRequest, body: IncomingMessage): Promise<(fault?: TaskFault) => Reply | Promise<Reply>> {
    const early = refuseUnread(request);
    if (early) {
      await finished(body.resume());
      return () => early;
    }
    const type = request.headers["content-type"] ?? "";
    const boundary = /^multipart\/form-data;.*boundary="?([^";]+)/i.exec(type)?.[1];
    if (boundary) {
      const upload = await readUpload(body, boundary);
      Object.assign(request.params, upload?.fields);
      return (fault) => (upload ? this.answer(request, fault, upload.file) : { status: 400 });
    }
    const text = await readText(body);
    const isJson = /^application\/json/i.test(type) && (request.method === "POST" || request.method === "PUT");
    try {
      Object.assign(request.params, isJson ? JSON.parse(text) : parseForm(text, "&", "=", { maxKeys: 0 }));
    } catch {
      const reason = `${MALFORMED_JSON} line ${this.cluster.version === "9.2" ? 934 : 917}.`;
      return () => ({ status: 500, reason, text: `${reason}\n` });
    }
    return (fault) => this.answer(request, fault);
  }

  /** The proxy's own errors, and a refused credential, have no body. */
  refusal(status: number, message: string): Reply {
    return status === 401 || status >= 595 ? { status, reason: message } : errorReply(new ApiError(status, message));
  }

  expireLogins(): void {
    this.cluster.access.tickets.clear();
  }

  private async answer(request: LoggedRequest, fault?: TaskFault, upload?: FileContent): Promise<Reply> {
    const { cluster } = this;
    const { listener, method, headers, params: raw } = request;
    if (!request.path.startsWith(`${PREFIX}/`)) return plain(500, `no such file '${request.path}'`);
    const path = unescape(request.path.slice(PREFIX.length)).replace(/\/{2,}/g, "/");
    const isLogin = path === "/access/ticket";
    const began = cluster.now();
    try {
      const callerId = isLogin ? "" : authenticate(cluster, method, headers);
      const { data, ...envelope } = await dispatch(cluster, { listener, method, path, raw, callerId, upload, fault });
      if (cluster.now() - began > PROXY_TIMEOUT) return this.refusal(596, "Connection timed out");
      return { status: 200, body: { ...envelope, data: data instanceof Task ? data.upid : (data ?? null) } };
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (error.status === 401) await cluster.sleep(cluster.timings.unauthorized);
      // The proxy itself checks the right to upload, so that refusal has no body.
      if (upload && error.status === 403) return { status: 403, reason: error.message };
      return error.errors || isLogin ? errorReply(error) : this.refusal(error.status, error.message);
    }
  }
}

function plain(status: number, text: string): Reply {
  return { status, reason: text, text };
}

function errorReply({ status, message, errors }: ApiError): Reply {
  const body = { data: null, message: status === 501 ? message : `${message}\n`, errors };
  return { status, reason: message.split("\n")[0], body };
}

function refuseUnread({ method, headers }: LoggedRequest): Reply | undefined {
  const length = Number(headers["content-length"] ?? 0);
  const type = headers["content-type"] ?? "application/x-www-form-urlencoded";
  if (!["GET", "POST", "PUT", "DELETE"].includes(method))
    return { status: 501, reason: `method '${method}' not available` };
  if (headers["transfer-encoding"]) return plain(501, "chunked transfer encoding not supported");
  if (length === 0) return undefined;
  if (method === "GET" || method === "DELETE") return plain(501, `Unexpected content for method '${method}'`);
  if (/^multipart\/form-data;/i.test(type)) return undefined;
  if (!/^application\/(json|x-www-form-urlencoded)/i.test(type))
    return plain(506, `upload 'Content-Type '${type}' not implemented`);
  return length > LARGEST_BODY ? plain(501, "for data too large") : undefined;
}

/** pvedaemon: permissions first, then the hop to the right node, then validation, then the handler. */
export async function dispatch(cluster: Cluster, request: ApiRequest): Promise<{ data: unknown }> {
  const { method, path, raw, callerId, upload, fault } = request;
  cluster.board.catchUp();
  const match = findRoute(method, path);
  if (!match || (match.route.since9 && cluster.version === "8.4"))
    throw new ApiError(501, `Method '${method} ${path}' not implemented`);
  const params = mergeParams(match, raw);
  const named = match.fromPath.node;
  const node = !named || named === "localhost" ? request.listener : named;
  const call: Call = {
    cluster,
    node,
    params,
    raw,
    upload,
    envelope: {},
    caller: new Caller(cluster.access, callerId),
    vmid: Number(params.vmid),
    fork: (type, id, work, abandon) =>
      cluster.fork({ node, type, id: String(id), user: callerId }, work, { fault, abandon }),
  };

  match.route.allow?.(call);
  if (!cluster.nodes.has(node)) {
    fail(
      `hostname lookup '${node}' failed - failed to get address info for: ${node}: Temporary failure in name resolution`,
    );
  }
  if (!cluster.node(node).online) throw new ApiError(595, "Connection refused");
  const problems = problemsIn(params, match.schema, cluster.version);
  if (Object.keys(problems).length > 0) badParameters(problems);
  const data: unknown = await match.route.handle(call);
  return { ...call.envelope, data };
}

function mergeParams({ schema, fromPath }: Match, raw: Record<string, unknown>): Values {
  const given = Object.entries(raw).filter(([, value]) => value !== null && value !== undefined);
  const params = Object.fromEntries(given.map(([key, value]) => [key, asText(key, value, schema)]));
  for (const [key, value] of Object.entries(fromPath)) {
    if ((params[key] ?? value) !== value) {
      badParameters({ [key]: "duplicate parameter (already defined in URI) with conflicting values!" });
    }
  }
  return { ...params, ...fromPath };
}

function asText(key: string, value: unknown, schema: Schema): string {
  if (typeof value === "string") return value;
  if (typeof value === "number" || typeof value === "boolean") return String(Number(value));
  if (Array.isArray(value) && (schema[key]?.list || schema[key]?.type === "array")) return value.join(",");
  return badParameters({
    [key]: `type check ('${schema[key]?.type ?? "string"}') failed - got ${Array.isArray(value) ? "ARRAY" : "HASH"}`,
  });
}
