// examples/hypercore-edge, on the real engine and three simulated sites. Each step builds on the one before.
import assert from "node:assert/strict";
import { test } from "node:test";
import { parse } from "yaml";
import { startHypercore } from "../../provider/testing";
import { needs } from "../support/needs";
import { createStack } from "../support/stack";
import { GiB } from "./support";

const secrets = { password: "marker-cluster", sharePassword: "marker-sh@re", guestPassword: 'marker-"guest": #1' };
const SITES = [
  { name: "leeds", network: "192.0.2", preset: "lenient" },
  { name: "york", network: "198.51.100", preset: "strict" },
  { name: "hull", network: "203.0.113", preset: "strict" },
] as const;

async function startSite(site: (typeof SITES)[number]) {
  const exported = { name: "base", disks: [{ type: "IDE_DISK" as const }], nics: [{ vlan: 9 }] };
  const sim = await startHypercore({
    preset: site.preset,
    vms: [],
    users: [
      {
        username: "deploy",
        password: secrets.password,
        roles: ["Read", "VM Create/Edit", "VM Power Controls", "VM Delete"],
      },
    ],
    shares: [
      {
        uri: "smb://files.example.com/exports",
        username: "images",
        password: secrets.sharePassword,
        exports: { base: exported },
      },
    ],
  });
  return { ...site, sim, clones: () => ["till", "stock"].map((host) => sim.vm(`${site.name}-${host}`)) };
}

test("one workload at three sites", needs("pulumi"), async (t) => {
  const sites = await Promise.all(SITES.map(startSite));
  t.after(() => Promise.all(sites.map(({ sim }) => sim.close())));
  const config = {
    sites: sites.map(({ name, network, sim }) => ({ name, network, url: sim.url, fingerprint: sim.fingerprint })),
  };
  const stack = await createStack(t, { example: "examples/hypercore-edge", config, secrets });
  const [leeds, york, hull] = [sites[0]!, sites[1]!, sites[2]!];

  await t.test("after the first up, every clone runs with 2 vCPUs, and the next preview is empty", async () => {
    const { text } = await stack.up({ preview: true });
    for (const { sim, network, clones } of sites) {
      const template = sim.vms().find(({ name }) => name.includes("-base-"))!;
      assert.deepEqual([sim.vms().length, sim.clashes, template.stored.numVCPU, template.boots], [3, 0, 0, 0]);
      assert.deepEqual([template.stored.mem, template.stored.tags], [GiB, "base"]);
      assert.match(template.stored.description, /^Base image/);

      for (const [index, vm] of clones().entries()) {
        const { numVCPU, mem, disks, nics, bootDevices } = vm.running!;
        assert.deepEqual([numVCPU, mem, vm.boots, vm.bootedFrom], [2, GiB, 1, "os:base"]);
        assert.deepEqual(
          [disks[0]!.type, disks[0]!.capacity, bootDevices],
          ["VIRTIO_DISK", 200 * GiB, [disks[0]!.uuid]],
        );
        assert.deepEqual(
          nics.map(({ type, vlan }) => [type, vlan]),
          [["VIRTIO", 0]],
        );
        assert.match(vm.stored.tags, /^base,edge,(till|stock)$/);
        assert.match(vm.stored.description, /^The \w+ server at/);
        assert.equal(parse(vm.cloudInit!.userData).password, secrets.guestPassword);
        assert.equal(parse(vm.cloudInit!.metaData)["local-hostname"], vm.name);
        assert.deepEqual(vm.addresses, [`${network}.${11 + index}`]);
      }
    }
    assert.deepEqual((await stack.preview()).changes, []);
    assert.doesNotMatch(text + (await stack.exportState()).text, /marker-/);
  });

  await t.test("with one site down, the others converge, and nothing there is taken for deleted", async () => {
    await hull.sim.down();
    leeds.clones()[0]!.stop();
    york.clones()[1]!.stop();
    york.clones()[1]!.edit({ numVCPU: 1 });
    const { text } = await stack.up({ args: ["--refresh"] });
    assert.ok(text.includes(hull.sim.url), text);
    for (const vm of [...leeds.clones(), ...york.clones()]) assert.equal(vm.running?.numVCPU, 2);

    await hull.sim.up();
    assert.deepEqual((await stack.preview()).changes, []);
    assert.deepEqual(
      hull.clones().map(({ boots }) => boots),
      [1, 1],
    );
  });

  await t.test("--replace gives a VM new cloud-init data, as the refusal says", async () => {
    const old = leeds.clones();
    await stack.config({ guestPassword: "marker-new" }, { secret: true });
    const urn = "urn:pulumi:test::hypercore-edge::pulumi-nodejs:dynamic/steadyvm:ClonedVm::leeds-till";
    await stack.up({ args: ["--replace", urn, "--target", urn] });
    assert.equal(parse(leeds.clones()[0]!.cloudInit!.userData).password, "marker-new");
    assert.deepEqual(
      old.map(({ exists }) => exists),
      [false, true],
    );
  });
});
