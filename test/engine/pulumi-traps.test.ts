// The places where dynamic providers bite, on the real engine. The hypervisor is the Proxmox simulator.
import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { startProxmox } from "../../provider/testing";
import { IMAGE, OTHER_IMAGE } from "../sites/site";
import { needs } from "../support/needs";
import { createStack } from "../support/stack";
import { declaredStack } from "./declared";

const engine = needs("pulumi");

async function simulator(t: TestContext) {
  const sim = await startProxmox();
  t.after(() => sim.close());
  const { url, node, fingerprint } = sim;
  return { sim, hypervisor: { platform: "proxmox", url, node, tls: { fingerprint }, token: sim.addToken() } };
}

test("values that don't exist yet raise no false alarm, and every output resolves", engine, async (t) => {
  const { sim, hypervisor } = await simulator(t);
  const program = (memory: string) => `
    import * as pulumi from "@pulumi/pulumi";
    import { ClonedVm, DiskImport, PowerState } from "pulumi-steadyvm";
    const hypervisor = ${JSON.stringify(hypervisor)} as any;
    const image = new DiskImport("image", { hypervisor, path: ${JSON.stringify(IMAGE)}, storage: "local-lvm", name: "${memory}" });
    const nics = [{ network: "vmbr0", ipv4: { address: "192.0.2.7/24" } }];
    const web = new ClonedVm("web", { hypervisor, source: "template", memory: image.size.apply(() => "${memory}"), nics, description: image.vmId as any });
    const next = new DiskImport("next", { hypervisor, path: ${JSON.stringify(IMAGE)}, storage: "local-lvm", name: image.imageId });
    const off = new ClonedVm("off", { hypervisor, source: next, cores: 1, memory: "1GiB", power: "unmanaged" });
    new PowerState("power", { hypervisor, vm: off.vmId, state: "stopped" });
    pulumi.all([web.name, web.ipv4]).apply((known) => console.log("known:", ...known));
    export const outputs = [off.name, off.vmId, off.node, off.powerState, off.ipv4, off.interfaces, off.pendingChanges, off.uuid];`;
  const stack = await createStack(t, { program: program("1GiB"), typescript: true });
  const preview = await stack.preview();
  assert.match(preview.messages, /known: web 192\.0\.2\.7/);
  assert.ok(!JSON.stringify(sim.requests).includes("04da6b54"));

  await stack.up();
  const { vmid, config } = sim.vm("off");
  assert.deepEqual((await stack.outputs()).outputs, [
    "off",
    String(vmid),
    "pve1",
    "stopped",
    null,
    [],
    [],
    config.smbios1!.slice(5, 41),
  ]);

  stack.write(program("2GiB"));
  const { messages } = await stack.preview();
  assert.match(messages, /will restart: memory \(not known yet\) needs the VM off/);
  assert.match(messages, /will reimage: source \(not known yet\)/);
});

test("secrets stay out of state and output, and the environment stands in for a revoked token", engine, async (t) => {
  const { sim, hypervisor } = await simulator(t);
  const markers = [
    "marker-password",
    "marker-description",
    "marker-user-data",
    "192.0.2.77",
    hypervisor.token.split("=")[1],
  ];
  const program = `
    const pulumi = require("@pulumi/pulumi");
    const { ClonedVm } = require("pulumi-steadyvm");
    const hypervisor = ${JSON.stringify(hypervisor)};
    const { MEMORY: memory, TAIL: tail } = process.env;
    const nics = [{ ipv4: { address: pulumi.secret("192.0.2.77/24") } }];
    const description = pulumi.secret("marker-description" + tail);
    exports.vm = new ClonedVm("web", { hypervisor, source: "template", memory, description, nics, cloudInit: { password: "marker-password" } }).ipv4;
    const userData = "#cloud-config\\n# marker-user-data\\n" + "#".repeat(900000);
    new ClonedVm("raw", { hypervisor, source: "template", memory, cloudInit: { userData } });`;
  const stack = await createStack(t, { program, env: { MEMORY: "1GiB", TAIL: "" } });
  const seen = [(await stack.up()).text];
  const broken = { env: { MEMORY: "9000GiB", TAIL: "-2" } };
  seen.push((await stack.preview(broken)).text, (await stack.up({ ...broken, expectFailure: true })).text);
  assert.match(seen[2], /Could not update VM "raw".*running on its old settings/);
  const { text, resources } = await stack.exportState();
  assert.equal(resources.filter(({ initErrors }) => initErrors).length, 2);
  for (const marker of markers) {
    for (const form of [marker, Buffer.from(marker).toString("base64").slice(0, -4)])
      assert.ok(![...seen, text].join().includes(form), marker);
  }

  const env = { PROXMOX_VE_ENDPOINT: sim.url, PROXMOX_VE_API_TOKEN: sim.addToken("root@pam!next") };
  sim.deleteToken("root@pam!test");
  await stack.refresh({ env });
  await stack.destroy({ env });
  assert.deepEqual(
    sim.vms().map(({ name }) => name),
    ["template"],
  );
});

test("Pulumi's own options work as on any resource", engine, async (t) => {
  const { sim, hypervisor } = await simulator(t);
  const stack = await declaredStack(t, hypervisor);
  const web = { source: "template", cores: 2 };
  const { text } = await stack.declare({ web: { ...web, options: { import: "100" } } }).up({ expectFailure: true });
  assert.match(text, /`import` doesn't work with dynamic resources.*`adopt`/);
  assert.doesNotMatch(text, /^\s+at /m);

  const resources = (cores: number) => ({
    ignoring: { ...web, cores, options: { ignoreChanges: ["cores"] } },
    replacing: { ...web, cores, options: { replaceOnChanges: ["cores"] } },
    retained: { ...web, options: { retainOnDelete: true } },
  });
  await stack.declare(resources(2)).up();
  const [ignoring, replaced] = [sim.vm("ignoring"), sim.vm("replacing").config.smbios1];
  ignoring.edit({ cores: 3 });
  await stack.declare(resources(4)).up();
  assert.deepEqual([ignoring.stored.cores, ignoring.starts], ["3", 1]);
  assert.deepEqual([sim.vm("replacing").running?.cores, sim.vm("replacing").config.smbios1 === replaced], ["4", false]);

  sim.guests.agent = false;
  const slow = { ...web, waitFor: { ip: true }, options: { customTimeouts: { create: "2s" } } };
  assert.match(
    (await stack.declare({ ...resources(4), slow }).up({ expectFailure: true })).text,
    /Could not create VM "slow"\. (Gave up waiting|The time that customTimeouts)/,
  );
  await stack.destroy();
  assert.deepEqual(
    sim
      .vms()
      .map(({ name }) => String(name))
      .sort(),
    ["retained", "template"],
  );
});

test("an error in a transformation still points at its line", engine, async (t) => {
  const program = `
    const { ClonedVm, proxmox } = require("pulumi-steadyvm");
    require("@pulumi/pulumi").runtime.registerStackTransformation(function requireTags({ props }) {
      props.tags.push("managed");
    });
    new ClonedVm("web", { hypervisor: proxmox() });`;
  const { text } = await (await createStack(t, { program })).run(["preview"], { expectFailure: true });
  assert.match(text, /at requireTags \(.*index\.js:4:/);
});

test("protect keeps a boot disk, also from a transformation, and an image's new name needs none", engine, async (t) => {
  const { sim, hypervisor } = await simulator(t);
  const program = `
    const { ClonedVm, DiskImport } = require("pulumi-steadyvm");
    require("@pulumi/pulumi").runtime.registerStackTransformation(({ name, props, opts }) => ({
      props,
      opts: { ...opts, protect: name === "web" },
    }));
    const hypervisor = ${JSON.stringify(hypervisor)};
    const source = new DiskImport("image", { hypervisor, path: process.env.FILE, name: process.env.NAME });
    new ClonedVm("web", { hypervisor, source, cores: 1, memory: "1GiB" });`;
  const stack = await createStack(t, { program, env: { FILE: IMAGE, NAME: "first" } });
  await stack.up();
  const { scsi0 } = sim.vm("web").config;
  const { messages } = await stack.preview({ env: { FILE: OTHER_IMAGE }, expectFailure: true });
  assert.match(messages, /source: would erase a disk of a VM that has Pulumi's protect option/);
  await stack.up({ env: { NAME: "second" }, preview: true });
  assert.deepEqual([sim.vm("web").config.scsi0, sim.vm("web").starts], [scsi0, 1]);
});
