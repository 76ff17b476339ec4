import assert from "node:assert/strict";
import dns from "node:dns";
import { once } from "node:events";
import net from "node:net";
import { text } from "node:stream/consumers";
import { test, type TestContext } from "node:test";
import { Worker } from "node:worker_threads";
import { systemClock as clock } from "../../provider/time";
import { download, HttpClient } from "../../provider/transport/http";

const SERVER = `
  const { parentPort, workerData: gate } = require("node:worker_threads");
  const server = require("node:http").createServer((request, response) => response.end("ok"));
  server.listen({ host: "127.0.0.1", port: 0, backlog: 1 }, () => {
    parentPort.postMessage(server.address().port);
    Atomics.wait(gate, 0, 0);
  });`;

/**
 * A host with two addresses. Nothing answers at the IPv6 one. At the other, the queue of new connections is full for a
 * moment, so Linux drops the first packet, and the handshake takes the second that passes until it is sent again.
 */
async function distantHost(t: TestContext) {
  const gate = new Int32Array(new SharedArrayBuffer(4));
  const worker = new Worker(SERVER, { eval: true, workerData: gate, execArgv: [] });
  t.after(() => worker.terminate());
  const [port] = await once(worker, "message");
  for (let queued = 0; queued < 2; queued++) {
    const socket = net.connect(port, "127.0.0.1").on("error", () => {});
    t.after(() => socket.destroy());
    await once(socket, "connect");
  }
  t.mock.method(dns, "lookup", (_name: string, _options: object, done: (...result: unknown[]) => void) => {
    setImmediate(() => {
      done(null, [
        { address: "127.0.0.1", family: 4 },
        { address: "::1", family: 6 },
      ]);
      Atomics.store(gate, 0, 1);
      Atomics.notify(gate, 0);
    });
  });
  return `http://localhost:${port}`;
}

process.env.no_proxy = "localhost";

test("a download connects to a mirror with a slow handshake and an IPv6 address that doesn't work", async (t) => {
  assert.equal(await text((await download(await distantHost(t), { clock })).body), "ok");
});

test("an API call connects to a host with a slow handshake and an IPv6 address that doesn't work", async (t) => {
  const client = new HttpClient({ urls: [await distantHost(t)], tls: {}, clock });
  t.after(() => client.close());
  assert.equal((await client.request({ method: "GET", path: "/" })).text, "ok");
});
