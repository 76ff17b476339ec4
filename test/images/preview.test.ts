import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { proxmox } from "../../provider";
import { startProxmox } from "../../provider/testing";
import { VirtualClock } from "../support/clock";
import { Program } from "../support/program";
import { digestOf, serveFiles, tempFile, tinyQcow2 } from "./fixtures";

const image = tinyQcow2();
const right = digestOf(image).hex;
const other = "cd34".repeat(16);

async function programWith(t: TestContext, args: object) {
  const clock = new VirtualClock();
  const sim = await startProxmox({ clock });
  t.after(() => sim.close());
  const program = new Program({ clock });
  const hypervisor = proxmox({ url: sim.url, token: sim.addToken(), tls: { fingerprint: sim.fingerprint } });
  program.image("os", { hypervisor, ...args });
  return program;
}

test("a local zip that is no image is refused in preview", async (t) => {
  const zip = Buffer.concat([Buffer.from("PK\x03\x04"), Buffer.alloc(4096)]);
  const program = await programWith(t, { path: tempFile(t, zip, "os.zip") });
  assert.match(await program.refusal(), /os\.zip is a damaged zip file/);
});

test("faults of a sums file are shown in preview, with no download of the image", async (t) => {
  const server = await serveFiles(t, { others: `${other}  a.img\n${other}  b.img\n`, wrong: `${other}  disk.img\n` });
  const program = await programWith(t, { url: server.url("os.qcow2") });
  assert.match(await program.edit("os", { checksum: server.url("others") }).refusal(), /no entry for "os.qcow2"/);
  assert.match(await program.edit("os", { checksum: server.url("missing") }).refusal(), /404/);
  program.edit("os", { url: undefined, path: tempFile(t, image), checksum: server.url("wrong") });
  assert.match(await program.refusal(), /checksum: doesn't match the file/);
  assert.ok(!server.requests.includes("os.qcow2"));
});

test("a sums file whose mirror is briefly down doesn't fail the preview", async (t) => {
  const server = await serveFiles(t, { SUMS: (_request, response) => response.writeHead(503).end() });
  const program = await programWith(t, { url: server.url("os.qcow2"), checksum: server.url("SUMS") });
  assert.deepEqual((await program.preview()).changes, ["create os"]);
});

test("the one hash of a sums file is used, whatever name stands beside it", async (t) => {
  const files = { "os.qcow2.sha256": `${other}  os-1.0.1-Build6.qcow2\n` };
  const server = await serveFiles(t, files);
  const program = await programWith(t, {
    path: tempFile(t, image, "os.qcow2"),
    checksum: server.url("os.qcow2.sha256"),
  });
  assert.match(await program.refusal(), /doesn't match/);
  files["os.qcow2.sha256"] = `${right}  os-1.0.1-Build6.qcow2\n`;
  assert.deepEqual((await program.up()).changes, ["create os"]);
});
