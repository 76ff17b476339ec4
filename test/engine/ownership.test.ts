// No way of replacing, renaming or adopting loses a VM that should stay. Each step builds on the one before.
import assert from "node:assert/strict";
import { test } from "node:test";
import { factsOf } from "../contract/setting";
import { lab } from "../lab/libvirt";
import { libvirtSite } from "../sites/libvirt";
import { needs } from "../support/needs";
import { declaredStack, urnOf } from "./declared";

test("ownership, through the engine", needs("libvirt", "pulumi"), async (t) => {
  const site = await libvirtSite();
  t.after(() => site.close());
  const stack = await declaredStack(t, site.hypervisor);
  const base = { type: "DiskImport", path: lab.tinyImage, ...site.args.image };
  const web = { name: "web", source: "@base", cores: 1, memory: "128MiB", ...site.args.vm };
  await stack.declare({ base, web }).up();
  const first = await factsOf(site);

  await t.test("--replace ends with one running VM, and a new one", async () => {
    await stack.up({ args: ["--replace", urnOf("web")] });
    const { id, power } = await factsOf(site);
    assert.deepEqual(
      [id === first.id, power, await site.inventory()],
      [false, "running", { vms: 1, volumes: 2, tokens: 0 }],
    );
  });
  const kept = await factsOf(site);

  await t.test("the same stack name in a second backend neither takes it over nor deletes it", async () => {
    const twin = await declaredStack(t, site.hypervisor);
    const { text } = await twin.declare({ base, web: { ...web, cores: 2 } }).up({ expectFailure: true });
    assert.match(text, /another VM is called "web".*adopt/);
    await twin.destroy();
    assert.deepEqual([await factsOf(site), (await site.inventory()).volumes], [kept, 2]);
  });

  await t.test("a rename with no alias is refused, and one with an alias touches nothing", async () => {
    assert.match(
      (await stack.declare({ base, front: web }).up({ expectFailure: true })).text,
      /another VM is called "web".*adopt/,
    );
    await stack.declare({ base, front: { ...web, options: { aliases: [{ name: "web" }] } } }).up();
    assert.deepEqual(await factsOf(site), kept);
  });

  await t.test("a rename by adoption keeps the VM, though the old resource is deleted", async () => {
    await stack.declare({ base, back: { ...web, adopt: "web" } }).up();
    assert.deepEqual(await factsOf(site), kept);
  });

  await t.test("destroy keeps an adopted VM, and the image that it needs", async () => {
    assert.match((await stack.destroy({ expectFailure: true })).text, /Could not delete image "base"\. It is kept/);
    assert.deepEqual([await factsOf(site), (await site.inventory()).volumes], [kept, 2]);
  });
});
