import assert from "node:assert/strict";
import { createCipheriv } from "node:crypto";
import { type AddressInfo, connect, Server } from "node:net";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { startFilter } from "../../provider/images/filter";

/** No two stretches are alike, so one that is overwritten or out of order shows. */
const NOISE = createCipheriv("aes-128-ctr", Buffer.alloc(16), Buffer.alloc(16)).update(Buffer.alloc(24 * 2 ** 20 + 1));

test("a reader that falls behind still gets every byte, in order", async () => {
  const { input, output } = await startFilter("cat", []);
  const disk = Buffer.from(NOISE).fill(0, 3_000_000, 9_000_000).fill(0, 20_000_000);
  input.end(disk);
  const chunks = [];
  for await (const chunk of output) chunks.push(await sleep(5, chunk));
  assert.ok(Buffer.concat(chunks).equals(disk));
});

test("whoever reaches the port first can neither read the image nor add to it", async (t) => {
  const heard: Promise<number>[] = [];
  const listen = Reflect.get(Server.prototype, "listen");
  t.mock.method(Server.prototype, "listen", function (this: Server, ...args: unknown[]) {
    this.once("listening", () => {
      const stranger = connect((this.address() as AddressInfo).port, "127.0.0.1").on("error", () => {});
      stranger.on("data", () => {}).write("not part of the image");
      heard.push(new Promise((resolve) => stranger.on("close", () => resolve(stranger.bytesRead))));
    });
    return Reflect.apply(listen, this, args);
  });
  const { input, output } = await startFilter("cat", []);
  input.end("the image");
  assert.equal(String(await buffer(output)), "the image");
  assert.deepEqual(await Promise.all(heard), [0, 0]);
});

test("it still works where a firewall rewrites loopback addresses", { timeout: 30_000 }, async (t) => {
  const emit = Reflect.get(Server.prototype, "emit");
  t.mock.method(Server.prototype, "emit", function (this: Server, event: string, ...args: object[]) {
    if (event === "connection") Object.defineProperty(args[0], "remoteAddress", { value: "127.0.0.2" });
    return Reflect.apply(emit, this, [event, ...args]);
  });
  const { input, output } = await startFilter("cat", []);
  input.end(NOISE);
  assert.ok((await buffer(output)).equals(NOISE));
});
