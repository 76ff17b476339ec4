// The main job, run by people who are not root.
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import path from "node:path";
import { test, type TestContext } from "node:test";
import { eventually } from "../lab/libvirt";
import { addUser, startPolkit } from "../lab/user";
import { commandsIn } from "../libvirt/setting";
import { needs } from "../support/needs";
import { createStack } from "../support/stack";

type User = ReturnType<typeof addUser>;

const program = `
  const { ClonedVm, DiskImport, libvirt } = require("pulumi-steadyvm");
  const { uri, path, cores } = JSON.parse(process.env.DECLARED);
  const hypervisor = libvirt({ uri });
  const source = new DiskImport("tiny", { hypervisor, path });
  new ClonedVm("web", { hypervisor, source, cores, memory: "128MiB", nics: [{}], cloudInit: {}, waitFor: { ip: true } });
`;

async function stackOf(t: TestContext, user: User, uri: string) {
  const stack = await createStack(t, { program });
  user.takeOver(stack);
  const declare = (cores: number) => (stack.env.DECLARED = JSON.stringify({ uri, path: user.image, cores }));
  declare(1);

  const virsh = (...args: string[]) => user.run("virsh", "--quiet", "--connect", uri, ...args);
  // Through the agent, because nothing outside a session's own network can reach its guests.
  const agent = (execute: string, args: object) =>
    JSON.parse(virsh("qemu-agent-command", "web", JSON.stringify({ execute, arguments: args }))).return;
  const nproc = async () => {
    const { pid } = await eventually(() => agent("guest-exec", { path: "/bin/nproc", "capture-output": true }));
    return eventually(() => Number(Buffer.from(agent("guest-exec-status", { pid })["out-data"], "base64").toString()));
  };

  async function mainJob() {
    await stack.up({ preview: true });
    assert.equal(await nproc(), 1);
    declare(2);
    assert.match((await stack.up()).text, /will restart: cores 1 -> 2/);
    assert.equal(await nproc(), 2);
    await stack.destroy();
    assert.deepEqual([virsh("list", "--all"), virsh("vol-list", "default")], ["", ""]);
  }
  return { stack, mainJob };
}

test(
  "a member of the libvirt group can do the main job, and others are told to join it",
  needs("libvirt", "pulumi"),
  async (t) => {
    const other = addUser("other");
    const member = addUser("member", { inLibvirtGroup: true });
    await startPolkit();
    const { stack } = await stackOf(t, other, "qemu:///system");
    assert.match((await stack.up({ expectFailure: true })).text, /"libvirt" group/);
    await (await stackOf(t, member, "qemu:///system")).mainJob();
  },
);

test("on qemu:///session, the main job works with no daemon up and no pool", needs("libvirt", "pulumi"), async (t) => {
  const user = addUser("alone");
  const { stack, mainJob } = await stackOf(t, user, "qemu:///session");
  const pidFile = path.join(user.home, ".cache/libvirt/libvirtd.pid");
  assert.ok(!existsSync(pidFile));
  const [makePool] = commandsIn((await stack.preview({ expectFailure: true })).messages);
  user.run("sh", "-c", makePool);

  // A daemon that was killed leaves its socket behind.
  const pid = Number(readFileSync(pidFile, "utf8"));
  process.kill(pid, "SIGKILL");
  await eventually(() => assert.ok(!existsSync(`/proc/${pid}`)));
  await mainJob();
});
