// The main job, on the real engine and real libvirt, with a real guest. Each step builds on the one before.
import assert from "node:assert/strict";
import { test } from "node:test";
import { createPool, eventually, guestExec, lab, recordLifecycle, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { createStack } from "../support/stack";

const PASSWORD = "marker-guest-password";

const program = `
  const pulumi = require("@pulumi/pulumi");
  const { ClonedVm, DiskImport, libvirt } = require("pulumi-steadyvm");
  const { image, vm, ...connection } = JSON.parse(process.env.DECLARED);
  const hypervisor = libvirt(connection);
  const source = new DiskImport("tiny", { hypervisor, ...image });
  const web = new ClonedVm("web", { hypervisor, source, ...vm });
  exports.address = web.ipv4;
  exports.name = web.name;
  exports.connection = web.connection;
  exports.pending = web.pendingChanges;
`;

test("a VM's life on libvirt, through the engine", needs("libvirt", "pulumi"), async (t) => {
  const pool = await createPool();
  const stack = await createStack(t, { program });
  const userData = (...lines: string[]) =>
    ["#cloud-config", `password: ${PASSWORD}`, `ssh_authorized_keys: [${lab.guestKey.publicKey}]`, ...lines].join("\n");
  let vm: Record<string, unknown> = {};
  const declare = (edit: Record<string, unknown>) => {
    vm = { ...vm, ...edit };
    const ssh = { privateKey: lab.ssh.privateKey, hostKey: lab.ssh.hostKey };
    stack.env.DECLARED = JSON.stringify({
      uri: lab.ssh.uri,
      ssh,
      image: { path: lab.tinyImage, storage: pool.name },
      vm,
    });
    return recordLifecycle("web");
  };
  let address = "";
  const inGuest = (command: string) => guestExec(address, command);

  await t.test("it boots with one CPU", async () => {
    declare({
      cores: 1,
      memory: "128MiB",
      disks: { data: { size: "16MiB" } },
      nics: [{ network: lab.network }],
      cloudInit: { userData: userData() },
      guest: { user: "root", privateKey: lab.guestKey.privateKey },
      waitFor: { ssh: true },
      libvirt: { type: "qemu" },
    });
    await stack.up({ preview: true });
    const outputs = await stack.outputs();
    address = outputs.address;
    assert.equal(await inGuest("nproc"), "1");
    assert.deepEqual(outputs.connection, { host: address, user: "root", privateKey: lab.guestKey.privateKey });
    await inGuest("marker write vdb kept");
  });

  await t.test("cores 1 to 2 is foretold, ends running, and leaves nothing to do", async () => {
    const lifecycle = declare({ cores: 2 });
    const preview = await stack.preview();
    assert.deepEqual(preview.changes, ["update web"]);
    assert.match(preview.messages, /will restart: cores 1 -> 2 needs the VM off\. Ends running\./);

    await stack.up();
    assert.equal(await inGuest("nproc"), "2");
    assert.deepEqual(lifecycle.events(), ["shutdown", "started"]);
    assert.deepEqual((await stack.preview()).changes, []);
  });

  await t.test("cores, memory and a NIC together cost one restart", async () => {
    const lifecycle = declare({
      cores: 1,
      memory: "192MiB",
      nics: [{ network: lab.network }, { network: lab.secondNetwork }],
    });
    await stack.up();
    assert.deepEqual(lifecycle.events(), ["shutdown", "started"]);
    assert.equal(await inGuest("nproc"), "1");
    assert.ok(Number(await inGuest("awk '/MemTotal/ { print $2 }' /proc/meminfo")) > 128 * 1024);
    assert.equal(await inGuest("echo $(ls /sys/class/net)"), "eth0 eth1 lo");
  });

  await t.test("a description and a grown disk cost none, and the marker survives", async () => {
    const lifecycle = declare({ description: "serves <the> site", disks: { data: { size: "32MiB" } } });
    assert.match((await stack.up()).text, /will change live: description .*disks\.data\.size 16MiB -> 32MiB/);
    assert.deepEqual(lifecycle.events(), []);
    assert.equal(await virsh("desc", "web"), "serves <the> site");
    await eventually(async () => assert.equal(await inGuest("cat /sys/block/vdb/size"), String(32 * 2048)), 20_000);
    assert.equal(await inGuest("marker read vdb"), "kept");
  });

  await t.test("a VM stopped by hand is started by a plain up", async () => {
    await virsh("destroy", "web");
    assert.match((await stack.up()).text, /will start: power stopped -> running \(drift\)/);
    assert.equal(await inGuest("marker read vdb"), "kept");
  });

  await t.test("settings that won't start are rolled back, and the error says so", async () => {
    declare({ memory: "9000GiB" });
    const { text } = await stack.up({ expectFailure: true });
    assert.match(text, /Could not update VM "web"\..*The VM is running on its old settings/);
    assert.doesNotMatch(text, /^\s+at /m);
    assert.match(await virsh("dumpxml", "web", "--inactive"), /<memory unit='KiB'>196608</);
    assert.equal(await inGuest("marker read vdb"), "kept");
  });

  await t.test("a guest that ignores shutdown is forced off at the deadline, and that is reported", async () => {
    declare({
      memory: "192MiB",
      cloudInit: { userData: userData("# lab:no-acpi", "# lab:no-agent"), onChange: "rerun" },
    });
    await stack.up();
    const lifecycle = declare({ cores: 2, shutdown: { timeout: "2s" } });
    assert.match((await stack.up()).text, /forced off: the guest did not shut down within 2s/);
    assert.deepEqual(lifecycle.events(), ["destroyed", "started"]);
    assert.equal(await inGuest("nproc"), "2");
  });

  await t.test("state holds no secret, and destroy leaves nothing", async () => {
    const { text } = await stack.exportState();
    for (const secret of [PASSWORD, lab.ssh.privateKey.split("\n")[2], lab.guestKey.privateKey.split("\n")[2]]) {
      assert.ok(!text.includes(secret));
    }
    await stack.destroy();
    assert.equal(await virsh("list", "--all"), "");
    assert.deepEqual(await pool.volumes(), []);
    assert.equal(await virsh("secret-list"), "");
  });
});
