import assert from "node:assert/strict";
import { once } from "node:events";
import type { RequestListener } from "node:http";
import { buffer, text } from "node:stream/consumers";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { HOUR, MINUTE, systemClock as clock } from "../../provider/time";
import { download } from "../../provider/transport/http";
import { certificate, failure, ManualClock, SECRET, webServer } from "./servers";

const image: RequestListener = (_request, response) => response.end("image");
const halfAnImage: RequestListener = (_request, response) =>
  response.writeHead(200, { "Content-Length": 9 }).write("ima");
const redirect =
  (to: (path: string) => string): RequestListener =>
  (request, response) =>
    response.writeHead(302, { Location: to(request.url!) }).end();
const withSecrets = (url: string) => `${url.replace("//", `//me:${SECRET}@`)}/a?signature=${SECRET}`;

test("credentials follow a redirect within their origin, and no further", async (t) => {
  const mirror = await webServer(t, image);
  const origin = await webServer(
    t,
    redirect((path) => (path === "/b" ? `${mirror.url}/c` : "/b")),
  );
  const { body, length, finalUrl } = await download(withSecrets(origin.url), { clock });
  assert.deepEqual([await text(body), length, finalUrl], ["image", 5, `${mirror.url}/c`]);
  const basic = `Basic ${btoa(`me:${SECRET}`)}`;
  assert.deepEqual(
    [...origin.requests, ...mirror.requests].map(({ headers }) => headers.authorization),
    [basic, basic, undefined],
  );
});

test("a redirect loop ends after ten", async (t) => {
  const { url, requests } = await webServer(t, redirect(String));
  await failure(download(withSecrets(url), { clock }), "refused", /more than 10/);
  assert.equal(requests.length, 11);
});

test("https is verified, and never gives way to http", async (t) => {
  const identity = await certificate();
  const plain = await webServer(t, image);
  const secure = await webServer(
    t,
    redirect(() => withSecrets(plain.url)),
    identity,
  );
  await failure(download(withSecrets(secure.url), { clock }), "denied", /certificate is not trusted/);
  assert.equal(secure.requests.length, 0);
  await failure(download(secure.url, { clock, ca: identity.cert }), "refused", /not encrypted/);
  assert.equal(plain.sockets.length, 0);
});

test("a .gz file that the mirror labels as gzip-encoded stays packed", async (t) => {
  const packed = gzipSync("image");
  const { url } = await webServer(t, (_request, response) =>
    response.setHeader("Content-Encoding", "gzip").end(packed),
  );
  assert.deepEqual(await buffer((await download(url, { clock })).body), packed);
});

test("a failure says what the server answered, without the URL's secrets", async (t) => {
  for (const [status, kind] of Object.entries({ 404: "refused", 403: "denied", 503: "busy" })) {
    const { url } = await webServer(t, (_request, response) => response.writeHead(Number(status)).end());
    await failure(download(withSecrets(url), { clock }), kind, new RegExp(`${url}/a: the server answered ${status}`));
  }
  await failure(download(`not a URL ${SECRET}`, { clock }), "refused", /not a valid/);
});

test("a body that is cut off is an error, even before anyone reads it", async (t) => {
  const { url, sockets } = await webServer(t, halfAnImage);
  const { body } = await download(withSecrets(url), { clock });
  await once(sockets[0]!.end(), "close");
  await failure(text(body), "unreachable", /cut off/);
});

test("a silent server ends the download, but a slow reader does not", async (t) => {
  const clock = new ManualClock();
  const { body } = await download((await webServer(t, image)).url, { clock });
  clock.advance(HOUR);
  assert.equal(await text(body), "image");

  const stalled = await download((await webServer(t, halfAnImage)).url, { clock });
  const ticking = setInterval(() => clock.advance(MINUTE), 5);
  t.after(() => clearInterval(ticking));
  await failure(text(stalled.body), "unreachable", /nothing arrived for 1m/);
});

test("cancelling, or destroying the body, closes the connection", async (t) => {
  const { url, sockets } = await webServer(t, halfAnImage);
  const cancel = new AbortController();
  const { body } = await download(url, { clock, signal: cancel.signal });
  cancel.abort();
  await Promise.all([once(sockets[0]!, "close"), failure(text(body), "refused", /cancelled/)]);
  (await download(url, { clock })).body.destroy();
  await once(sockets[1]!, "close");
});

test("downloads go through the environment's proxy", async (t) => {
  const [proxy, origin] = [await webServer(t, image), await webServer(t, image)];
  const before = process.env;
  process.env = { PATH: before.PATH, http_proxy: proxy.url };
  t.after(() => (process.env = before));
  await text((await download(`${origin.url}/a`, { clock })).body);
  assert.deepEqual([proxy.requests[0]?.url, origin.requests.length], [`${origin.url}/a`, 0]);
});
