import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { digestOf, tempFile, tinyQcow2, tinyRaw } from "../images/fixtures";
import { GiB, MiB, onBoth, setUp } from "./support";

const UPLOAD = { method: "PUT", path: "/VirtualDisk/upload" };
const EMPTY = { vms: [] };
const LOGIN = { username: "deploy", password: 'p@ss:/w"ö%rd#?', domain: "CORP" };
const SHARE = {
  uri: "smb://files.example.com/exports",
  ...LOGIN,
  exports: { "till v1": { name: "till", numVCPU: 2 } },
};
const SMB = { url: "\\\\files.example.com\\exports\\till v1", ...LOGIN };

const contentOf = (bytes: Buffer) => `sha256:${digestOf(bytes).hex}`;

onBoth(
  "an uploaded image becomes a guarded template once its conversion has ended",
  async ({ sim, program, hypervisor, web }, t) => {
    const bytes = tinyQcow2("system", 64 * MiB);
    const path = tempFile(t, gzipSync(bytes), "os.qcow2.gz");
    const source = program.image("os", { hypervisor, path, hardware: { cores: 2, nics: [{ vlan: 3 }] } });
    const extra = program.image("extra", { hypervisor, path: tempFile(t, tinyRaw()) });
    const vm = await web({ source, disks: { data: { source: extra, size: "8MiB" } } });

    assert.deepEqual([vm.bootedFrom, vm.running?.numVCPU, vm.running?.nics[0]?.vlan], [contentOf(bytes), 2, 3]);
    const disks = vm.stored.disks.map(({ content, capacity }) => [content, capacity / MiB]);
    assert.deepEqual(disks, [
      [contentOf(bytes), 64],
      [contentOf(tinyRaw()), 8],
    ]);
    const template = sim.vm(program.outputs("os").name);
    assert.deepEqual([template.stored.numVCPU, template.boots, sim.images()], [0, 0, []]);
    await program.assertSettled();

    await program.destroy();
    assert.deepEqual(sim.vms(), []);
  },
  { ...EMPTY, timings: { conversion: 3000 } },
);

onBoth(
  "an upload that fails leaves nothing behind, and one whose reply is lost is kept",
  async ({ sim, program, hypervisor, writes }, t) => {
    const path = tempFile(t, tinyRaw());
    program.image("os", { hypervisor, path, checksum: `sha256:${"0".repeat(64)}` });
    assert.match((await program.up({ expectFailure: true })).error, /checksum/);
    assert.deepEqual(writes(), []);

    sim.faults.failTask(UPLOAD, "no space");
    assert.match((await program.edit("os", { checksum: undefined }).up({ expectFailure: true })).error, /no space/);
    assert.deepEqual([sim.vms(), sim.images()], [[], []]);

    const rule = sim.faults.loseReply(UPLOAD);
    await program.up();
    assert.deepEqual([rule.hits, writes().filter(({ method }) => method === "PUT").length], [1, 2]);
    assert.deepEqual([sim.vms().map((vm) => vm.stored.disks[0]?.content), sim.images()], [[contentOf(tinyRaw())], []]);
  },
  EMPTY,
);

onBoth(
  "what a dead run left of an upload is cleared away, and other people's virtual disks are not",
  async ({ sim, program, hypervisor }, t) => {
    sim.addImage({ name: "uploading-theirs.img", ready: false });
    sim.faults.after(UPLOAD, () => {
      program.current.alive = false;
      sim.faults.refuse({ times: Infinity }, 403);
    });
    program.image("os", { hypervisor, path: tempFile(t, tinyRaw()) });
    await program.up({ expectFailure: true });
    assert.deepEqual([sim.vms().length, sim.images().length], [1, 2]);

    sim.faults.clear();
    await program.up();
    assert.deepEqual(
      sim.vms().map((vm) => vm.stored.disks.length),
      [1],
    );
    assert.deepEqual(
      sim.images().map(({ name }) => name),
      ["uploading-theirs.img"],
    );
  },
  EMPTY,
);

onBoth(
  "an export on a share becomes a template, once, and keeps the CD-ROM that the platform gave it",
  async ({ sim, program, hypervisor, web }) => {
    const rule = sim.faults.loseReply({ path: "/VirDomain/import" });
    const source = program.image("till", { hypervisor, smb: SMB, hardware: { memory: "1GiB" } });
    const vm = await web({ source });
    const { stored, boots } = sim.vm(program.outputs("till").name);
    assert.deepEqual([rule.hits, sim.vms().length, stored.numVCPU, boots], [1, 2, 0, 0]);
    assert.deepEqual(
      stored.disks.map(({ type }) => type),
      ["VIRTIO_DISK", "IDE_CDROM"],
    );
    assert.deepEqual([vm.bootedFrom, vm.running?.numVCPU, vm.running?.mem], ["os:till", 2, GiB]);
    await program.assertSettled();
  },
  { ...EMPTY, shares: [SHARE], timings: { transfer: 3000 } },
);

test("a share's password shows in no error, however the cluster spells it", async (t) => {
  const { sim, program, hypervisor } = await setUp(t, { shares: [SHARE] });
  const failure = async (smb: object) => {
    program.image("till", { hypervisor, smb });
    const { error, messages } = await program.up({ expectFailure: true });
    assert.doesNotMatch(error + messages, /p@ss|p%40ss|%rd|%25rd/i);
    return error;
  };
  assert.match(await failure({ ...SMB, url: `${SHARE.uri}/missing` }), /exports\/missing.*no access or invalid URI/);
  assert.match(JSON.stringify(sim.requests.map(({ reply }) => reply)), /p%40ss/);

  const { password } = LOGIN;
  for (const spelling of [
    password,
    encodeURIComponent(password),
    JSON.stringify(password),
    `smb://u:${password}@h/x`,
  ]) {
    sim.faults.failTask({ path: "/VirDomain/import" }, `mount failed with ${spelling}`);
    assert.match(await failure(SMB), /mount failed/);
  }
});

test("an image's arguments that can't work there are refused in preview", async (t) => {
  const { sim, program, hypervisor } = await setUp(t);
  const path = tempFile(t, tinyRaw());
  const refusal = (args: object) => (program.image("os", { hypervisor, path, ...args }), program.refusal());
  assert.match(await refusal({ storage: "fast", node: "one" }), /storage: has no meaning.*\nnode: has no meaning/);
  assert.match(await refusal({ hardware: { tpm: true, cores: 99 } }), /hardware.tpm: .*\nhardware.cores: /);
  sim.behaviour.version = "9.2.8.1";
  assert.match(await refusal({}), /only from version 9.2.10/);
});
