// The examples of a lab and of CoreOS. Their guests don't boot: test/libvirt/devices.test.ts asks one that does.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { digestOf, serveFiles, tinyQcow2 } from "../images/fixtures";
import { lab, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { createStack } from "../support/stack";

const image = tinyQcow2();
const common = { publicKey: lab.guestKey.publicKey, memory: "64MiB" };
const env = { LIBVIRT_DEFAULT_URI: lab.uri };

test("examples/libvirt-lab", needs("libvirt", "pulumi"), async (t) => {
  const server = await serveFiles(t, { image });
  const config = { ...common, imageUrl: server.url("image"), folder: `${lab.dir}/training` };
  const stack = await createStack(t, { example: "examples/libvirt-lab", config, env });
  assert.match((await stack.run(["preview"])).text, /192\.0\.2\.10/);
  await stack.up();
  assert.match(await virsh("domblklist", "gateway"), /\/training\/gateway-/);

  await stack.config({ moreHosts: { client: "192.0.2.11" } });
  assert.doesNotMatch((await stack.up({ preview: true })).text, /will (restart|disconnect)/);
  assert.match(
    await virsh("net-dumpxml", "training"),
    /<hostname>client<[^]*<host mac=.* ip='192.0.2.10'[^]*<host mac=.* ip='192.0.2.11'/,
  );
  await stack.destroy();
  assert.doesNotMatch((await virsh("net-list", "--all")) + (await virsh("pool-list", "--all")), /training/);
});

test("examples/coreos", needs("libvirt", "pulumi"), async (t) => {
  const server = await serveFiles(t, { image });
  const config = { ...common, imageUrl: server.url("image"), imageSha256: digestOf(image).hex, motd: "top-secret" };
  const stack = await createStack(t, { example: "examples/coreos", config, env });
  await stack.up();
  const xml = await virsh("dumpxml", "core1");
  assert.match(xml, /<serial>var</);
  assert.match(readFileSync(/name='opt\/com.coreos\/config' file='(.*?)'/.exec(xml)![1], "utf8"), /data:,top-secret/);
  assert.ok(!(await stack.exportState()).text.includes("top-secret"));
  await stack.destroy();
  assert.equal(await virsh("vol-list", "default").then((list) => list.includes("core")), false);
});
