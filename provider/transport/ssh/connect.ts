import { failedAs, wentUnanswered } from "../../errors";
import { logCall } from "../../log";
import { type Clock, NotYet, SECOND, waitUntil } from "../../time";
import { resolveRoute } from "./config";
import { SshConnection } from "./connection";
import { gatherCredentials } from "./credentials";
import { dial } from "./dial";
import { SshSetupError } from "./errors";
import { type HostKey, HostKeyPolicy } from "./host-keys";
import { type Login, logIn, type Outcome, unreachable } from "./login";
import type { Hop, SshTarget } from "./target";

/** How long to keep trying an sshd that drops new connections because it has too many. */
const CROWDED_TIMEOUT = 3 * SECOND;

/** Logs in as `ssh` would. The connection keeps the process alive until it is closed. */
export async function connectSsh(target: SshTarget, clock: Clock): Promise<SshConnection> {
  const route = await resolveRoute(target, clock);
  const enter = (hop: Hop, via?: SshConnection): Promise<SshConnection> =>
    logCall(`SSH login ${hop.label}`, () => connectHop(hop, via, clock)).catch((error: unknown) => {
      const jumpHostRefused = hop !== route.at(-1) && failedAs(error, "denied");
      throw jumpHostRefused ? new SshSetupError("denied", error.message) : error;
    });

  const [first, ...rest] = route;
  let connection = await enter(first);
  try {
    for (const hop of rest) connection = await enter(hop, connection);
    return connection;
  } catch (error) {
    connection.close();
    throw error;
  }
}

async function connectHop(hop: Hop, via: SshConnection | undefined, clock: Clock): Promise<SshConnection> {
  const [policy, credentials] = await Promise.all([HostKeyPolicy.load(hop, clock), gatherCredentials(hop)]);
  const turnedDown: HostKey[] = [];

  // A server shows one of its keys per handshake, and a pin may be that of another.
  for (;;) {
    const outcome = await logInWhenFree({ hop, policy, credentials, clock }, via, turnedDown);
    if (outcome.is === "ready") {
      const connection = new SshConnection(hop.label, outcome.client, outcome.socket, clock);
      connection.onClose(() => via?.close());
      await policy.remember(outcome.hostKey);
      return connection;
    }
    const repeated = turnedDown.some(({ type }) => type === outcome.hostKey.type);
    turnedDown.push(outcome.hostKey);
    if (policy.standing(outcome.hostKey) !== "not pinned") throw policy.refusal(outcome.hostKey);
    if (repeated || policy.algorithms(turnedDown).length === 0) throw policy.refusal(turnedDown[0] ?? outcome.hostKey);
  }
}

async function logInWhenFree(
  login: Login,
  via: SshConnection | undefined,
  turnedDown: HostKey[],
): Promise<Exclude<Outcome, { is: "dropped" }>> {
  const { hop, policy, clock } = login;
  try {
    return await waitUntil({ clock, what: hop.label, timeout: CROWDED_TIMEOUT }, async () => {
      const outcome = await logIn(login, await dial(hop, via), policy.algorithms(turnedDown));
      return outcome.is === "dropped" ? new NotYet("it hung up") : outcome;
    });
  } catch (error) {
    // Asking for a type of key that the server doesn't have fails the handshake.
    if (turnedDown[0] && wentUnanswered(error)) throw policy.refusal(turnedDown[0]);
    throw failedAs(error, "timeout") ? unreachable(hop, "it hangs up before the handshake") : error;
  }
}
