import assert from "node:assert/strict";
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import type { TestContext } from "node:test";
import { inspect } from "node:util";
import { generate } from "selfsigned";
import { SteadyError } from "../../provider/errors";
import type { Clock } from "../../provider/time";

export const SECRET = "marker-5ecret";

export async function certificate(ip = "127.0.0.1") {
  const { private: key, cert } = await generate([{ name: "commonName", value: "test" }], {
    keyType: "ec",
    algorithm: "sha256",
    extensions: [{ name: "subjectAltName", altNames: [{ type: 7, ip }] }],
  });
  return { key, cert, fingerprint: new X509Certificate(cert).fingerprint256 };
}

/** Listens on loopback until the test ends. */
export async function listen(t: TestContext, server: net.Server) {
  const sockets: net.Socket[] = [];
  server.on("connection", (socket) => sockets.push(socket.on("error", () => {})));
  t.after(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { port: (server.address() as net.AddressInfo).port, sockets };
}

/** Passes a connection on to another loopback port. */
export function forward(socket: net.Socket, port: number) {
  const upstream = net.connect(port, "127.0.0.1").on("error", () => socket.destroy());
  socket.on("close", () => upstream.destroy());
  socket.pipe(upstream).pipe(socket);
}

export async function freePort() {
  const server = net.createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as net.AddressInfo;
  await once(server.close(), "close");
  return port;
}

export async function webServer(t: TestContext, handle: http.RequestListener, tls?: { key: string; cert: string }) {
  const requests: http.IncomingMessage[] = [];
  const server = tls ? https.createServer(tls) : http.createServer();
  server.on("request", (request) => requests.push(request)).on("request", handle);
  const { port, sockets } = await listen(t, server);
  return { url: `${tls ? "https" : "http"}://127.0.0.1:${port}`, server, requests, sockets };
}

/** The failure of `work`, which must be ours, of this kind, and free of secrets however it is printed. */
export async function failure(work: Promise<unknown>, kind: string, message: RegExp) {
  const error = await work.then(
    () => assert.fail("it succeeded"),
    (thrown) => thrown,
  );
  assert.ok(error instanceof SteadyError, inspect(error));
  assert.match(error.message, message);
  assert.equal(error.kind, kind);
  assert.ok(!inspect(error, { depth: null, showHidden: true }).includes(SECRET));
  return error;
}

/** Time passes only when the test says so. */
export class ManualClock implements Clock {
  private time = 0;
  private readonly sleepers = new Set<{ until: number; wake: () => void }>();

  now() {
    return this.time;
  }

  sleep(ms: number, signal?: AbortSignal) {
    return new Promise<void>((wake, reject) => {
      this.sleepers.add({ until: this.time + ms, wake });
      signal?.addEventListener("abort", () => reject(signal.reason));
    });
  }

  advance(ms: number) {
    this.time += ms;
    for (const sleeper of this.sleepers) if (sleeper.until <= this.time) sleeper.wake();
  }
}
