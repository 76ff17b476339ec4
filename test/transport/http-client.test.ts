import assert from "node:assert/strict";
import { once } from "node:events";
import type { RequestListener } from "node:http";
import type { Server } from "node:https";
import net from "node:net";
import { PassThrough, Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { test, type TestContext } from "node:test";
import { gzipSync } from "node:zlib";
import { SteadyError } from "../../provider/errors";
import { MINUTE, SECOND, systemClock } from "../../provider/time";
import { HttpClient, type HttpClientOptions, HttpUnreachable } from "../../provider/transport/http";
import { probePort } from "../../provider/transport/probe-port";
import { certificate, failure, freePort, listen, ManualClock, SECRET, webServer } from "./servers";

const identity = certificate();
const headers = { Authorization: SECRET };
const GET = { method: "GET", path: "/", headers };
const POST = { method: "POST", path: `/start?token=${SECRET}`, headers, body: "a=1" };
const ok: RequestListener = (_request, response) => response.end("ok");
const hangUp: RequestListener = (request) => request.socket.destroy();
const echo: RequestListener = (request, response) => request.pipe(response);

const node = async (t: TestContext, handle = ok) => webServer(t, handle, await identity);

async function client(t: TestContext, urls: string[], options: Partial<HttpClientOptions> = {}) {
  const tls = { fingerprint: [(await identity).fingerprint] };
  const made = new HttpClient({ urls, tls, clock: systemClock, ...options });
  t.after(() => made.close());
  return made;
}

const applied = (error: Error) => (error instanceof HttpUnreachable ? error.mayHaveBeenApplied : undefined);

test("a CA, a pin or `insecure` each let a self-signed server in", async (t) => {
  const { url } = await node(t);
  const { cert, fingerprint } = await identity;
  for (const tls of [{ ca: cert }, { fingerprint: ["00:11", fingerprint] }, { insecure: true }]) {
    assert.equal((await (await client(t, [url], { tls })).request(GET)).text, "ok");
  }
});

test("an untrusted server gets not one byte, and the refusal prints the fingerprint to pin", async (t) => {
  const other = await certificate("192.0.2.1");
  const { url, server } = await webServer(t, ok, other);
  let received = 0;
  server.on("secureConnection", (socket) => socket.on("data", (chunk: Buffer) => (received += chunk.length)));
  const { cert, fingerprint } = await identity;
  // The last is the right CA, but its certificate names another host.
  for (const tls of [{}, { ca: cert }, { fingerprint: [fingerprint] }, { ca: other.cert }]) {
    const api = await client(t, [url], { tls });
    await failure(api.request(POST), "denied", new RegExp(`tls.fingerprint\` to "${other.fingerprint}"`));
  }
  assert.equal(received, 0);
  await (await client(t, [url], { tls: { insecure: true } })).request(GET);
  assert.ok(received > 0);
});

test("every new connection is verified, even to a server that could resume the last session", async (t) => {
  const { url, server, requests } = await node(t, (_request, response) =>
    response.setHeader("Connection", "close").end(),
  );
  const api = await client(t, [url]);
  await api.request(GET);
  await api.request(GET);
  const secure = server as Server;
  secure.setSecureContext({ ...(await certificate()), ticketKeys: secure.getTicketKeys() });
  await failure(api.request(GET), "denied", /not the pinned one/);
  assert.equal(requests.length, 2);
});

test("any status is a reply with its reason phrase, and a redirect is not followed", async (t) => {
  const elsewhere = await node(t);
  const { url } = await node(t, (_request, response) =>
    response.writeHead(307, "VM is locked", { Location: elsewhere.url }).end('{"é":1}'),
  );
  const { status, reason, headers, text } = await (await client(t, [url])).request(POST);
  assert.deepEqual([status, reason, headers.location, text], [307, "VM is locked", elsewhere.url, '{"é":1}']);
  assert.equal(elsewhere.sockets.length, 0);
});

test("bodies arrive unchanged with a length, never chunked, and a missing one has no type", async (t) => {
  const { url, requests } = await node(t, echo);
  const api = await client(t, [url]);
  const json = { "content-type": "application/json" };
  const stream = () => Readable.from([" ", "é", " "]);
  for (const body of [" é ", Buffer.from(" é "), { stream, length: 4 }]) {
    assert.equal((await api.request({ method: "PUT", path: "/", headers: json, body })).text, " é ");
  }
  for (const method of ["POST", "DELETE"]) await api.request({ method, path: "/" });
  assert.deepEqual(
    requests.map(({ headers }) => [headers["content-length"], headers["content-type"], headers["transfer-encoding"]]),
    [
      ...Array.from({ length: 3 }, () => ["4", "application/json", undefined]),
      ["0", undefined, undefined],
      [undefined, undefined, undefined],
    ],
  );
});

test("a proxy in the environment never sees API calls", async (t) => {
  const proxy = await webServer(t, ok);
  const before = process.env;
  process.env = { ...before, https_proxy: proxy.url, no_proxy: "", NO_PROXY: "" };
  t.after(() => (process.env = before));
  await (await client(t, [(await node(t)).url])).request(GET);
  assert.equal(proxy.sockets.length, 0);
});

test("many calls share a few connections, which the client drops when idle", async (t) => {
  const { url, server, sockets } = await node(t);
  server.keepAliveTimeout = 0;
  const api = await client(t, [url]);
  await Promise.all(Array.from({ length: 60 }, () => api.request(GET)));
  assert.ok(sockets.length <= 16, `${sockets.length} connections`);
  await Promise.all(sockets.filter((socket) => !socket.closed).map((socket) => once(socket, "close")));
});

test("a small reply that unpacks past the limit is refused", async (t) => {
  const packed = Buffer.concat(Array(65).fill(gzipSync(Buffer.alloc(2 ** 20))));
  const { url } = await node(t, (_request, response) => response.setHeader("Content-Encoding", "gzip").end(packed));
  await failure((await client(t, [url])).request(GET), "refused", /64 MiB/);
});

test("a write passes over nodes that refuse, fail TLS or hang, and later calls stay with the one that works", async (t) => {
  const clock = new ManualClock();
  const untrusted = await webServer(t, ok, await certificate());
  const hung = await listen(
    t,
    net.createServer(() => clock.advance(15 * SECOND)),
  );
  const good = await node(t);
  const urls = [`https://127.0.0.1:${await freePort()}`, untrusted.url, `https://127.0.0.1:${hung.port}`, good.url];
  const api = await client(t, urls, { clock });
  await api.request(POST);
  await api.request(POST);
  assert.deepEqual([untrusted.requests.length, hung.sockets.length, good.requests.length], [0, 1, 2]);
});

test("a write that may have arrived is never sent again, but a repeatable call moves on", async (t) => {
  const clock = new ManualClock();
  const silent: RequestListener = () => clock.advance(MINUTE);
  const badGateway: RequestListener = (_request, response) => response.writeHead(502).end();
  const cutShort: RequestListener = (request, response) =>
    response.writeHead(200, { "Content-Length": 9 }).write("ok", () => request.socket.destroy());
  for (const handle of [hangUp, silent, badGateway, cutShort]) {
    const [bad, good] = [await node(t, handle), await node(t)];
    const fresh = () => client(t, [bad.url, good.url], { clock, isNodeDown: ({ status }) => status === 502 });

    const api = await fresh();
    assert.equal(
      applied(await failure(api.request(POST), "unreachable", /POST \/start .*may have been applied/)),
      true,
    );
    assert.deepEqual([bad.requests.length, good.requests.length], [1, 0]);
    assert.equal((await api.request(POST)).text, "ok");
    assert.equal((await (await fresh()).request(GET)).text, "ok");
    assert.equal((await (await fresh()).request({ ...POST, repeatable: true })).text, "ok");
  }
});

test("a read survives one dropped connection to the only node", async (t) => {
  let calls = 0;
  const { url } = await node(t, (request, response) => (calls++ === 0 ? hangUp : ok)(request, response));
  assert.equal((await (await client(t, [url])).request(GET)).text, "ok");
});

test("when no node listens, the caller learns that nothing was sent", async (t) => {
  const api = await client(t, [`https://127.0.0.1:${await freePort()}`]);
  assert.equal(applied(await failure(api.request(POST), "unreachable", /127.0.0.1.*refused/)), false);
});

test("an upload may outlast its timeout while it moves, but not once it stalls", async (t) => {
  const clock = new ManualClock();
  const source = new PassThrough({ objectMode: true });
  const { url, server } = await node(t, () => {});
  const body = { stream: () => source, length: 100 };
  const upload = (await client(t, [url], { clock })).request({ ...POST, body, timeout: MINUTE });
  source.write("a");
  source.write("b");
  const [request] = await once(server, "request");
  await once(
    request.on("error", () => {}),
    "data",
  );
  for (const letter of "cdefg") {
    clock.advance(40 * SECOND);
    source.write(letter);
    await once(request, "data");
  }
  assert.equal(source.destroyed, false);
  const stalled = setInterval(() => clock.advance(MINUTE), 5);
  await failure(upload, "unreachable", /no answer within 1m/).finally(() => clearInterval(stalled));
  assert.equal(source.destroyed, true);
});

test("slow calls hold up no other", async (t) => {
  const { url } = await node(t, (request, response) => request.url === "/" && response.end("ok"));
  const api = await client(t, [url]);
  let answered = 0;
  for (let count = 0; count < 20; count++)
    void api.request({ ...POST, slow: true, timeout: 5 * SECOND }).catch(() => answered++);
  assert.deepEqual([(await api.request(GET)).text, answered], ["ok", 0]);
});

test("an upload is read no faster than the server takes it, and stops at an early answer", async (t) => {
  const { url } = await node(t, (_request, response) => setTimeout(() => response.writeHead(401).end(), 200));
  const chunk = Buffer.alloc(2 ** 16);
  let read = 0;
  const source = new Readable({
    read() {
      read += chunk.length;
      this.push(chunk);
    },
  });
  const reply = await (await client(t, [url])).request({ ...POST, body: { stream: () => source, length: 2 ** 34 } });
  assert.equal(reply.status, 401);
  assert.ok(read < 2 ** 28, `${read} bytes read`);
  assert.equal(source.destroyed, true);
});

test("an upload whose source fails, or has the wrong length, never arrives whole", async (t) => {
  const whole: string[] = [];
  const { url } = await node(t, (request, response) => {
    text(request).then(
      (body) => response.end(String(whole.push(body))),
      () => {},
    );
  });
  const api = await client(t, [url]);
  const send = (chunks: Iterable<string>) =>
    api.request({ ...POST, body: { stream: () => Readable.from(chunks), length: 4 } });
  function* corrupt() {
    yield* ["ab", "cd"];
    throw new SteadyError("refused", "The checksum differs.");
  }
  await failure(send(corrupt()), "refused", /checksum/);
  await failure(send(["ab", "c"]), "refused", /not the 4 bytes/);
  await failure(send(["ab", "cd", "e"]), "refused", /not the 4 bytes/);
  await send(["wx", "yz"]);
  assert.deepEqual(whole, ["wxyz"]);
});

test("probePort tells an open port from a closed one", async (t) => {
  const { port } = await listen(t, net.createServer());
  assert.equal(await probePort("127.0.0.1", port, MINUTE, systemClock), true);
  assert.equal(await probePort("127.0.0.1", await freePort(), MINUTE, systemClock), false);
});
