import assert from "node:assert/strict";
import { test } from "node:test";
import { getNetworks, getNodes, getStorages, getVms, hypercore, libvirt, proxmox } from "../../provider";
import { startHypercore, startProxmox } from "../../provider/testing";
import { define, lab } from "../lab/libvirt";
import { needs } from "../support/needs";

const names = async (found: Promise<{ name: string }[]>) => (await found).map(({ name }) => name);

test("proxmox: the four lookups work with an auditor's token, and filter", async (t) => {
  const sim = await startProxmox({ nodes: ["pve2", "pve1"] });
  t.after(() => sim.close());
  sim.addUser("reader@pve");
  sim.grant("reader@pve", "/", "PVEAuditor");
  const hypervisor = proxmox({
    url: sim.url,
    token: sim.addToken("reader@pve!preview"),
    tls: { fingerprint: sim.fingerprint },
  });
  sim.addVm({ name: "web10", running: true, config: { tags: "blue;prod", cores: 3 } });
  sim.addVm({ name: "web9", config: { tags: "blue" } });

  assert.deepEqual(await names(getVms({ hypervisor, tags: "Blue" })), ["web9", "web10"]);
  assert.deepEqual(await names(getVms({ hypervisor, template: true })), [sim.template]);
  const [running, ...others] = await getVms({ hypervisor, powerState: "running" });
  assert.deepEqual(
    [running.vmId, running.cores, running.tags, others],
    [String(sim.vm("web10").vmid), 3, ["blue", "prod"], []],
  );
  assert.deepEqual(
    (await getNodes({ hypervisor })).map(({ name, freeMemory }) => [name, freeMemory! > 0]),
    [
      ["pve1", true],
      ["pve2", true],
    ],
  );
  assert.deepEqual(await names(getStorages({ hypervisor, node: "pve1", content: "iso", shared: false })), ["local"]);
  assert.deepEqual(await names(getNetworks({ hypervisor, node: "pve2" })), [sim.network]);
  assert.ok(sim.requests.every(({ method }) => method === "GET"));
  await assert.rejects(getVms({ hypervisor, tag: "blue" } as never), /tag: is not an argument; the nearest is "tags"/);
});

test("hypercore: nodes and VMs are listed, and it has no storages or networks to name", async (t) => {
  const sim = await startHypercore();
  t.after(() => sim.close());
  const hypervisor = hypercore({
    url: sim.url,
    username: sim.username,
    password: sim.password,
    tls: { fingerprint: sim.fingerprint },
  });
  sim.addVm({ name: "till", running: true });
  assert.deepEqual(await names(getVms({ hypervisor, powerState: "running" })), ["till"]);
  assert.ok((await getNodes({ hypervisor, online: true })).every(({ cores, memory }) => cores! > 0 && memory! > 0));
  assert.deepEqual([await getStorages({ hypervisor }), await getNetworks({ hypervisor })], [[], []]);
});

test("libvirt: the four lookups work on the read-only socket", needs("libvirt"), async () => {
  await define("<domain type='qemu'><name>old</name><memory unit='MiB'>64</memory><os><type>hvm</type></os></domain>");
  const hypervisor = libvirt({ uri: `${lab.uri}-ro` });
  assert.deepEqual(
    (await getVms({ hypervisor })).map(({ name, memory }) => [name, memory]),
    [["old", 64 * 2 ** 20]],
  );
  const [{ cores, memory, freeMemory }] = await getNodes({ hypervisor });
  assert.ok(cores! >= 1 && cores! < 4096 && freeMemory! > 0 && freeMemory! < memory!);
  assert.ok((await getStorages({ hypervisor, name: lab.pool }))[0].free! > 0);
  assert.deepEqual(await names(getNetworks({ hypervisor })), ["default", lab.network, lab.secondNetwork]);
});
