import type { Duplex } from "node:stream";
import { type AuthHandlerMiddleware, Client, type ServerHostKeyAlgorithm } from "ssh2";
import { SteadyError } from "../../errors";
import { type Clock, formatDuration, SECOND, withDeadline } from "../../time";
import { codeOf, networkProblem } from "../network-errors";
import type { Credential } from "./credentials";
import { SshSetupError } from "./errors";
import { HostKey, type HostKeyPolicy } from "./host-keys";
import type { Hop } from "./target";

const KEEPALIVE_INTERVAL = 10 * SECOND;
const KEEPALIVES_MISSED = 3;

export interface Login {
  hop: Hop;
  policy: HostKeyPolicy;
  credentials: Credential[];
  clock: Clock;
}

export type Outcome =
  | { is: "ready"; client: Client; socket: Duplex; hostKey: HostKey }
  | { is: "wrong key"; hostKey: HostKey }
  /** The server hung up before showing a key, as sshd does to logins past MaxStartups. */
  | { is: "dropped" };

type Ssh2Error = Error & { level?: string };

/** One handshake and login over `socket`, which is destroyed unless the outcome is "ready". */
export async function logIn(login: Login, socket: Duplex, algorithms: ServerHostKeyAlgorithm[]): Promise<Outcome> {
  const { hop, clock } = login;
  const late = (): Error => unreachable(hop, `no answer within ${formatDuration(hop.connectTimeout)}`);
  let outcome: Outcome | undefined;
  try {
    outcome = await withDeadline(clock, hop.connectTimeout, late, () => handshake(login, socket, algorithms));
    return outcome;
  } finally {
    if (outcome?.is !== "ready") socket.destroy();
  }
}

export function unreachable({ label }: Hop, why: string): SteadyError {
  const advice = "Check the address, and that sshd is running there.";
  return new SteadyError("unreachable", `Could not reach ${label} over SSH: ${why}. ${advice}`);
}

function handshake(login: Login, socket: Duplex, algorithms: ServerHostKeyAlgorithm[]): Promise<Outcome> {
  const { hop, policy } = login;
  const client = new Client();
  const untried = new Set(login.credentials);
  const tried = new Set<string>();
  let hostKey: HostKey | undefined;

  return new Promise((resolve, reject) => {
    const hostVerifier = (blob: Buffer): boolean => {
      // Asked again at every rekeying.
      if (hostKey) return hostKey.blob.equals(blob);
      const shown = new HostKey(blob);
      if (!policy.accepts(shown)) {
        resolve({ is: "wrong key", hostKey: shown });
        return false;
      }
      hostKey = shown;
      // StrictHostKeyChecking=no lets a changed key through, but ssh then sends no password.
      if (policy.standing(shown) === "changed") {
        for (const credential of untried) if (credential.method !== "publickey") untried.delete(credential);
      }
      return true;
    };

    const authHandler: AuthHandlerMiddleware = (offered: string[] | null, _partial, next) => {
      if (offered === null) return next({ type: "none", username: hop.user });
      const credential = [...untried].find(({ method }) => offered.includes(method));
      if (!credential) return reject(loginRefused(login, tried, `it accepts ${offered.join(", ")}`));
      untried.delete(credential);
      tried.add(credential.label);
      next(credential.attempt);
    };

    const hungUp = (): void => {
      if (hostKey) reject(unreachable(hop, "the connection was cut off during the login"));
      else resolve({ is: "dropped" });
    };

    // This listener stays for good: ssh2 may emit "error" twice, and after the connection has closed.
    client.on("error", (error: Ssh2Error) => {
      // ssh2 goes on to the next credential when the agent fails.
      if (error.level === "agent") return;
      if (/too many authentication failures/i.test(error.message)) {
        return reject(loginRefused(login, tried, "it allows no more tries, so set IdentitiesOnly"));
      }
      const cutOff = ["ECONNRESET", "EPIPE"].includes(codeOf(error) ?? "");
      if (cutOff || error.message === "Connection lost before handshake") return hungUp();
      reject(unreachable(hop, error.level === "client-socket" ? networkProblem(error) : error.message));
    });
    client.on("close", hungUp);
    client.on("ready", () => hostKey && resolve({ is: "ready", client, socket, hostKey }));
    client.connect({
      sock: socket,
      username: hop.user,
      algorithms: { serverHostKey: algorithms },
      hostVerifier,
      authHandler,
      readyTimeout: 0,
      keepaliveInterval: KEEPALIVE_INTERVAL,
      keepaliveCountMax: KEEPALIVES_MISSED,
    });
  });
}

function loginRefused({ hop, credentials }: Login, tried: Set<string>, detail: string): SteadyError {
  const attempts = tried.size > 0 ? `Tried ${[...tried].join(", ")}` : "There was nothing to try";
  const remedy = "Check `ssh.user`, and load the right key into your agent or set `ssh.privateKey`";
  const message = `The SSH login as ${hop.label} was refused. ${attempts}; ${detail}. ${remedy}.`;
  return credentials.length === 0 ? new SshSetupError("denied", message) : new SteadyError("denied", message);
}
