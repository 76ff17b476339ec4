import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import tls from "node:tls";
import { SteadyError } from "../../errors";
import { type Clock, formatDuration, SECOND, withDeadline } from "../../time";
import { TCP_OPTIONS } from "../tcp";
import type { TlsTrust } from "./types";

const CONNECT_TIMEOUT = 10 * SECOND;
/** Proxmox closes an idle connection after 5 s, and a write that races with that has an unknown outcome. */
const IDLE_SOCKET_LIFE = 3 * SECOND;

/** A keep-alive pool for one origin. A request gets its socket only once that is connected and verified. */
export function verifyingAgent(origin: URL, trust: TlsTrust, clock: Clock): http.Agent {
  const Agent = origin.protocol === "https:" ? https.Agent : http.Agent;
  return Object.assign(new Agent({ keepAlive: true, timeout: IDLE_SOCKET_LIFE }), {
    createConnection(_options: unknown, done: (error: unknown, socket?: net.Socket) => void): void {
      connect(origin, trust, clock).then((socket) => done(null, socket), done);
    },
  });
}

async function connect(origin: URL, trust: TlsTrust, clock: Clock): Promise<net.Socket> {
  const secure = origin.protocol === "https:";
  const host = origin.hostname.replace(/^\[|\]$/g, "");
  const port = Number(origin.port) || (secure ? 443 : 80);
  const address = { host, port, ...TCP_OPTIONS };
  // No TLS session is ever offered: a resumed handshake shows no certificate to check.
  const socket = secure
    ? tls.connect({
        ...address,
        servername: net.isIP(host) ? undefined : host,
        ca: trust.ca,
        rejectUnauthorized: false,
      })
    : net.connect(address);
  try {
    await withDeadline(
      clock,
      CONNECT_TIMEOUT,
      () => new SteadyError("unreachable", `no connection within ${formatDuration(CONNECT_TIMEOUT)}`),
      (signal) => once(socket, secure ? "secureConnect" : "connect", { signal }),
    );
    if (socket instanceof tls.TLSSocket) verify(socket, trust);
    return socket.setNoDelay(true);
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

function verify(socket: tls.TLSSocket, { ca, fingerprint: pins = [], insecure }: TlsTrust): void {
  const seen = socket.getPeerCertificate().fingerprint256;
  const onlyPins = pins.length > 0 && ca === undefined;
  if (insecure || pins.includes(seen) || (socket.authorized && !onlyPins)) return;

  const why = onlyPins ? "is not the pinned one" : `is not trusted (${String(socket.authorizationError)})`;
  const remedy = `If the host itself shows the same fingerprint, set \`tls.fingerprint\` to "${seen}"`;
  throw new SteadyError("denied", `its certificate ${why}, so nothing was sent. ${remedy}`);
}
