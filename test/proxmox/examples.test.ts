import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { digestOf, tinyRaw } from "../images/fixtures";
import { needs } from "../support/needs";
import { createStack } from "../support/stack";
import { webServer } from "../transport/servers";
import { setUp } from "./setup";

test("examples/proxmox-stack", needs("pulumi"), async (t) => {
  const { sim, hypervisor } = await setUp(t, {
    nodes: [{ name: "pve1", bridges: ["vmbr0", "vmbr1"] }],
    storages: [{ name: "tank", type: "zfspool" }],
  });
  for (const name of ["debian-13", "rocky-10"]) sim.addVm({ name, template: true, config: { agent: null, kvm: 0 } });
  await sim.api("POST", "/pools", { poolid: "lab" });
  const stack = await createStack(t, {
    example: "examples/proxmox-stack",
    name: "blue",
    config: { fingerprint: sim.fingerprint, pool: "lab" },
    env: { PROXMOX_VE_ENDPOINT: sim.url, PROXMOX_VE_API_TOKEN: hypervisor.token },
  });
  await stack.up();

  const { interfaces } = await stack.outputs();
  for (const [node, template, cores, nics] of [
    ["gateway", "debian-13", "1", 2],
    ["app", "debian-13", "4", 1],
    ["db", "rocky-10", "2", 1],
  ] as const) {
    const { running, pool, volumes } = sim.vm(`${node}.blue`);
    assert.deepEqual(
      [running?.cores, running?.cpu, running?.agent, running?.kvm, pool],
      [cores, "host", "1", "1", "lab"],
    );
    assert.equal(volumes.scsi0?.base, sim.vm(template).volumes.scsi0?.volid);
    assert.equal(interfaces[node].length, nics);
    for (const [slot, { mac, ipv4 }] of interfaces[node].entries()) {
      assert.ok(running![`net${slot}`]!.toLowerCase().includes(mac));
      assert.equal(ipv4.length, 1);
    }
  }
});

test("examples/proxmox-talos", needs("pulumi", "xz"), async (t) => {
  const { sim } = await setUp(t, { template: false });
  sim.addUser("kubernetes@pve");
  const { url } = await webServer(t, (request, response) =>
    response.end(execFileSync("xz", ["-0"], { input: tinyRaw(request.url) })),
  );
  const stack = await createStack(t, {
    example: "examples/proxmox-talos",
    config: { fingerprint: sim.fingerprint, releases: url, version: "v1", ccmUser: "kubernetes@pve" },
    env: {
      PROXMOX_VE_ENDPOINT: sim.url,
      PROXMOX_VE_USERNAME: sim.username,
      PROXMOX_VE_PASSWORD: sim.password,
    },
  });
  await stack.up();
  await stack.config({ version: "v2" });
  await stack.up();

  const { templateId, tokenId, tokenSecret } = await stack.outputs();
  const { config, volumes } = sim.vm(Number(templateId));
  assert.deepEqual([sim.vms().length, volumes.scsi0?.content], [1, digestOf(tinyRaw("/v2/nocloud-amd64.raw.xz")).hex]);
  const hardware = { template: "1", cores: "2", memory: "2048", cpu: "kvm64", ostype: "l26", vga: "virtio" };
  assert.deepEqual(config, { ...config, ...hardware, boot: "order=scsi0;net0" });
  assert.match(
    `${config.args} ${config.net0} ${config.description}`,
    /^-cpu kvm64,\+cx16.* virtio=[\w:]+,bridge=vmbr0 Talos v2/,
  );
  const ccm = () => sim.tokens().find((token) => token.tokenid === tokenId);
  assert.deepEqual([ccm()?.secret, ccm()?.privsep], [tokenSecret, 0]);
  const { text } = await stack.exportState();
  assert.ok(!text.includes(tokenSecret) && !text.includes(sim.password));

  await stack.destroy();
  assert.deepEqual([ccm(), sim.volumes()], [undefined, []]);
});
