// TLS and HTTP are half of what a simulated history costs, so most histories hand their requests over in memory.
import { Readable } from "node:stream";
import { setImmediate } from "node:timers/promises";
import type { SimulatorServer } from "../../provider/testing/server";
import { type Clock, formatDuration, MINUTE, NO_LONGER_NEEDED } from "../../provider/time";
import { HttpClient } from "../../provider/transport/http";
import { NoReply } from "../../provider/transport/http/send";
import { type HttpReply, type HttpRequest, isStreamed } from "../../provider/transport/http/types";

const servers = new Map<string, SimulatorServer>();
const overNetwork = HttpClient.prototype["attempt"];

HttpClient.prototype["attempt"] = function (this: HttpClient, node, request) {
  const server = servers.get(node.origin);
  // An upload still takes the network.
  if (!server || isStreamed(request.body)) return overNetwork.call(this, node, request);
  const { clock, isNodeDown } = this["options"];
  return exchange(server, request, clock).then((outcome) =>
    outcome instanceof NoReply || !isNodeDown?.(outcome) ? outcome : new NoReply("unanswered", "its API is down"),
  );
};

/** Until the result is called, the requests for a simulator of one node skip the network. Its faults strike as ever. */
export function connectDirectly(url: string, server: SimulatorServer) {
  servers.set(url, server);
  return () => void servers.delete(url);
}

async function exchange(server: SimulatorServer, request: HttpRequest, clock: Clock) {
  const { method, path, timeout = MINUTE } = request;
  const body = Buffer.from((request.body as string | undefined) ?? "");
  const given = Object.entries({ ...request.headers, ...(body.length > 0 && { "content-length": `${body.length}` }) });
  const headers = Object.fromEntries(given.map(([name, value]) => [name.toLowerCase(), value]));
  const incoming = Object.assign(new Readable({ read() {} }), { method, url: path, headers });
  if (body.length > 0) incoming.push(body);
  incoming.push(null);

  // Other requests get their turn, as they would on a network.
  await setImmediate();
  const timer = new AbortController();
  return new Promise<HttpReply | NoReply>((resolve) => {
    const late = () => resolve(new NoReply("unanswered", `no answer within ${formatDuration(timeout)}`));
    clock.sleep(timeout, timer.signal).then(late, () => {});
    let head = { status: 0, headers: {} };
    const response = {
      statusMessage: "",
      writeHead: (status: number, sent: object) => (head = { status, headers: sent }),
      end: (content: Buffer) => resolve({ ...head, reason: response.statusMessage, text: content.toString() }),
      destroy: () => resolve(new NoReply("cut off", "the connection was reset")),
    };
    server["listeners"][0]["server"].emit("request", incoming, response);
  }).finally(() => timer.abort(NO_LONGER_NEEDED));
}
