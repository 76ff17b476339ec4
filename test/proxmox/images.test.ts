import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync } from "node:fs";
import { userInfo } from "node:os";
import path from "node:path";
import { test } from "node:test";
import { digestOf, tempDir, tempFile, tinyQcow2, tinyRaw } from "../images/fixtures";
import { needs } from "../support/needs";
import { webServer } from "../transport/servers";
import { SshLab } from "../transport/sshd";
import { CLUSTER, names, onBothVersions, setUp, strays } from "./setup";

const RAW = tinyRaw();
const xz = () => execFileSync("xz", ["-0"], { input: RAW });
const checksumOf = (bytes: Buffer) => `sha256:${digestOf(bytes).hex}`;

onBothVersions("an image ends as a template that linked clones work from", async (t, version) => {
  const storages = [{ name: "files", type: "dir" as const, content: ["images", "import"] }];
  const { sim, program, hypervisor } = await setUp(t, { version, storages, template: false });
  const source = program.image("base", { hypervisor, path: tempFile(t, RAW), hardware: { cores: 1, memory: "1GiB" } });
  program.vm("web", { hypervisor, source });
  await program.up();
  const template = sim.vm(program.outputs("base").name);
  assert.deepEqual([template.config.template, template.config.boot], ["1", "order=scsi0"]);
  const { content, base } = sim.vm("web").volumes.scsi0!;
  assert.deepEqual([content, base, strays(sim)], [digestOf(RAW).hex, template.volumes.scsi0?.volid, []]);

  await program.edit("base", { hardware: { cores: 2, memory: "1GiB" } }).up();
  assert.deepEqual([template.config.cores, sim.vm("web").running?.cores], ["2", "1"]);
  sim.faults.before({ method: "DELETE" }, () =>
    sim.api("POST", `/nodes/pve1/qemu/${template.vmid}/clone`, { newid: 700, name: "theirs" }),
  );
  assert.match((await program.destroy({ expectFailure: true })).error, /Linked clones depend on it: theirs \(700\)/);
  sim.vm("theirs").delete();
  await program.destroy();
  assert.deepEqual(sim.volumes(), []);
});

test("a .raw.xz is unpacked before it is uploaded, with a token alone", needs("xz"), async (t) => {
  const { sim, program, hypervisor } = await setUp(t);
  const packed = xz();
  program.image("base", { hypervisor, path: tempFile(t, packed, "disk.raw.xz"), checksum: checksumOf(packed) });
  await program.up();
  assert.equal(sim.vm(program.outputs("base").name).volumes.scsi0?.content, digestOf(RAW).hex);
});

test("VHD and VHDX, which Proxmox doesn't take, arrive as raw disks", needs("qemu-img"), async (t) => {
  const { sim, program, hypervisor } = await setUp(t);
  const raw = tempFile(t, RAW);
  for (const [format, options] of Object.entries({ vpc: "force_size=on", vhdx: "block_size=1M" })) {
    execFileSync("qemu-img", ["convert", "-f", "raw", "-O", format, "-o", options, raw, `${raw}.${format}`]);
    program.image(format, { hypervisor, path: `${raw}.${format}` });
  }
  await program.up();
  for (const name of ["vpc", "vhdx"])
    assert.equal(sim.vm(program.outputs(name).name).volumes.scsi0?.content, digestOf(RAW).hex);
});

test("the node downloads only what a checksum pins, and never an image with a backing file", async (t) => {
  const { sim, program, hypervisor } = await setUp(t);
  const [good, backed] = [tinyQcow2(), tinyQcow2()];
  backed.writeBigUInt64BE(512n, 8);
  backed.writeUInt32BE(backed.write("base.qcow2", 512), 16);
  const { url } = await webServer(t, (request, response) => response.end(request.url === "/backed" ? backed : good));
  const transfers = async (args: object, expectFailure = false) => {
    const from = sim.tasks().length;
    program.image("base", { hypervisor, ...args });
    const { error } = await program.up({ expectFailure });
    assert.deepEqual([strays(sim), sim.vms().length], [[], expectFailure ? 1 : 2]);
    await program.destroy();
    return (
      error ||
      sim
        .tasks()
        .slice(from)
        .map(({ type }) => type)
        .filter((type) => /download|imgcopy/.test(type))
        .join()
    );
  };
  assert.equal(await transfers({ url: `${url}/good`, checksum: checksumOf(good) }), "download");
  assert.equal(await transfers({ url: `${url}/good` }), "imgcopy");
  assert.equal(await transfers({ url: `${url}/good?signature=secret`, checksum: checksumOf(good) }), "imgcopy");
  sim.faults.failTask({ path: "/download-url" }, "no route to host");
  assert.equal(await transfers({ url: `${url}/good`, checksum: checksumOf(good) }), "download,imgcopy");
  assert.match(await transfers({ url: `${url}/backed`, checksum: checksumOf(backed) }, true), /backing file/);
  assert.match(
    await transfers({ url: `${url}/good`, checksum: checksumOf(backed) }, true),
    /does not match its checksum/,
  );
});

test("with ssh, a compressed image is unpacked on the node", needs("xz", "sshd"), async (t) => {
  const lab = new SshLab();
  t.after(() => lab.close());
  const [hostKey, userKey] = [lab.key(), lab.key()];
  const { port } = await lab.sshd([hostKey], [userKey]);
  const directory = path.join(tempDir(t), "it's here");
  mkdirSync(path.join(directory, "import"), { recursive: true });
  const storages = [{ name: "files", type: "dir" as const, content: ["images", "import"], path: directory }];
  const { sim, program, hypervisor } = await setUp(t, { storages });
  // The simulator keeps no real files, so it is shown the one that came over SSH.
  sim.faults.before({ method: "POST", path: "/config" }, ({ params }) => {
    const file = /import-from=files:([^,]+)/.exec(String(params.scsi0))![1]!;
    sim.addFile(`files:${file}`, readFileSync(path.join(directory, file)));
  });
  const login = { user: userInfo().username, privateKey: userKey.text, configFile: lab.config() };
  const ssh = { host: "127.0.0.1", port, hostKey: hostKey.fingerprint, agent: false, ...login };
  program.image("base", { hypervisor: { ...hypervisor, ssh }, path: tempFile(t, xz()) });
  await program.up();
  assert.equal(sim.vm(program.outputs("base").name).volumes.scsi0?.content, digestOf(RAW).hex);
  assert.ok(!sim.requests.some((request) => request.path.endsWith("/upload")));
});

test("an import that fails leaves nothing, and one whose reply is lost is made once", async (t) => {
  const { sim, program, hypervisor } = await setUp(t, { virtual: true });
  program.image("base", { hypervisor, path: tempFile(t, RAW) });
  sim.faults.failTask({ method: "POST", path: "/config" }, "No space left on device");
  assert.match((await program.up({ expectFailure: true })).error, /No space left/);
  assert.deepEqual([names(sim), strays(sim)], [["template"], []]);
  sim.faults.loseReply({ path: "/upload" });
  sim.faults.loseReply({ method: "POST", path: "/config" });
  await program.up();
  assert.deepEqual([sim.vms().length, strays(sim)], [2, []]);
});

test("an image fills a data disk, on its own node and on another", async (t) => {
  const { sim, program, hypervisor, declare } = await setUp(t, CLUSTER);
  const source = program.image("data", { hypervisor, path: tempFile(t, RAW) });
  for (const node of CLUSTER.nodes) declare({ node, disks: { data: { source, size: "1GiB" } } }, `on-${node}`);
  await program.up();
  for (const node of CLUSTER.nodes) {
    const { content, size } = sim.vm(`on-${node}`).volumes.scsi1!;
    assert.deepEqual([content, size], [digestOf(RAW).hex, 2 ** 30]);
  }
  assert.deepEqual([sim.vms().length, strays(sim)], [4, []]);
  await program.assertSettled();
});
