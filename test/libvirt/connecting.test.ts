import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { libvirt } from "../../provider";
import { lab, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { Program } from "../support/program";

const lib = needs("libvirt");
const blank = { cores: 1, memory: "64MiB", power: "stopped", libvirt: { type: "qemu" } };

function programOn(connection: Parameters<typeof libvirt>[0], env?: Record<string, string>) {
  const program = new Program({ env });
  program.vm("web", { hypervisor: libvirt(connection), ...blank });
  return program;
}

async function assertWorks(program: Program) {
  await program.up();
  assert.equal(await virsh("list", "--all", "--name"), "web");
  await program.destroy();
  assert.equal(await virsh("list", "--all", "--name"), "");
}

test("a uri with a user, a port and a key file connects as ssh would", lib, async () => {
  await assertWorks(
    programOn({ uri: `${lab.ssh.uri}&keyfile=${lab.ssh.keyFile}&known_hosts=${lab.ssh.knownHostsFile}` }),
  );
});

test("an alias with Port and ProxyJump connects as ssh would", lib, async () => {
  const configFile = path.join(lab.dir, "ssh_config");
  const common = `Host *\n HostName 127.0.0.1\n Port 2222\n User root\n IdentityFile ${lab.ssh.keyFile}\n UserKnownHostsFile ${lab.ssh.knownHostsFile}`;
  writeFileSync(configFile, `Host kvm1\n ProxyJump bastion\n${common}\n`);
  await assertWorks(programOn({ uri: `qemu+ssh://kvm1/system`, ssh: { configFile } }));
});

test("the uri comes from the environment when it is left out", lib, async () => {
  await assertWorks(programOn({}, { LIBVIRT_DEFAULT_URI: lab.uri }));
});

test("an unknown host key is refused in preview, with the fingerprint to pin", lib, async () => {
  const refusal = await programOn({
    uri: lab.ssh.uri,
    ssh: { privateKey: lab.ssh.privateKey, knownHostsFile: "/dev/null" },
  }).refusal();
  assert.ok(refusal.includes(lab.ssh.hostKeyFingerprint), refusal);
  assert.match(refusal, /hostKey/);
});

test("root is told that it has no session", lib, async (t) => {
  const before = process.env.XDG_RUNTIME_DIR;
  t.after(() => (before === undefined ? delete process.env.XDG_RUNTIME_DIR : (process.env.XDG_RUNTIME_DIR = before)));
  process.env.XDG_RUNTIME_DIR = lab.dir;
  const { messages } = await programOn({ uri: "qemu:///session" }).preview();
  assert.match(messages, /no daemon is up for qemu:\/\/\/session, and root has none\. Use qemu:\/\/\/system/);
});

test("a host that doesn't answer warns in preview, fails its update, and is never taken for gone", lib, async () => {
  const program = programOn({ uri: lab.uri });
  await program.up();
  const dead = { uri: `qemu:///system?socket=${lab.dir}/nothing` };
  program.edit("web", { hypervisor: libvirt(dead) });
  const preview = await program.preview();
  assert.deepEqual(preview.changes, ["update web"]);
  assert.match(preview.messages, /not checked: hypervisor\.uri: nothing answers at/);
  await program.up({ expectFailure: true });
  await program.edit("web", { hypervisor: libvirt({ uri: lab.uri }) }).assertSettled();
  await program.destroy();
});
