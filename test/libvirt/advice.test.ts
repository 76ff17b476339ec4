// Each command that a message tells people to run is taken from that message, and run by a shell.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import path from "node:path";
import { test, type TestContext } from "node:test";
import { steadyvm } from "../cli/command";
import { createPool, define, lab, recordLifecycle, virsh } from "../lab/libvirt";
import { IMAGE } from "../sites/site";
import { needs } from "../support/needs";
import { Program } from "../support/program";
import { commandsIn, hypervisor, idleVm, stateOf } from "./setting";

const lib = needs("libvirt");
const AWKWARD = "-it's $HOME; or more";

function follow(message: string) {
  const commands = commandsIn(message);
  assert.ok(commands.length > 0, message);
  for (const command of commands) execFileSync("sh", ["-c", command]);
}

// First, while the lab has only the pools that it began with.
test("on a host with no pool, doctor and a preview say how to make one", lib, async (t) => {
  const removePool = (name: string) => virsh(`pool-destroy ${name}; pool-undefine ${name}`);
  const doctor = () => steadyvm(["doctor", lab.uri]);
  for (const name of ["default", lab.pool]) await removePool(name);
  follow((await doctor()).stdout);
  assert.equal((await doctor()).code, 0);

  await virsh("pool-destroy", "default");
  follow((await doctor()).stdout);
  assert.equal((await doctor()).code, 0);

  await removePool("default");
  const program = new Program();
  t.after(() => program.destroy());
  program.image("base", { hypervisor, path: IMAGE });
  follow(await program.refusal());
  await program.up();
  assert.match(await virsh("vol-list", "default"), /\/var\/lib\/libvirt\/images\/base-/);
  assert.equal(await virsh("pool-list", "--autostart", "--name"), "default");
});

test("a pool or a network that is not active is started as advised, whatever its name", lib, async (t) => {
  const { program } = await idleVm(t);
  await program.up();
  await virsh("pool-define-as", "--name", AWKWARD, "dir", "--target", path.join(lab.dir, "pools/lab"));
  await define(
    `<network><name>${AWKWARD}</name><forward mode="bridge"/><bridge name="virbr2"/></network>`,
    "net-define",
  );

  program.edit("web", { disks: { data: { size: "1MiB", storage: AWKWARD } }, nics: [{ network: AWKWARD }] });
  follow(await program.refusal());
  await program.up();
  assert.match(await virsh("domblklist", "web"), /pools\/lab\/web-/);
  assert.ok((await virsh("domiflist", "web")).includes(AWKWARD));
});

/** Two linked clones of one image. "web" has two external snapshots, and has written to its disks since. */
async function underSnapshots(t: TestContext) {
  const pool = await createPool(AWKWARD.slice(1) + String(pools++));
  const { program, basics } = await idleVm(t, { disks: { data: { size: "1MiB" }, logs: { size: "1MiB" } } });
  program.edit("base", { storage: pool.name }).vm("sibling", { ...basics, power: "stopped" });
  await program.up();
  const image = path.join(pool.dir, program.outputs("base").name);
  const disks = [...(await virsh("domblklist", "web")).matchAll(/\/.*/g)].map(([file]) => file);

  await virsh("destroy", "web");
  for (const name of ["one", "two"]) await virsh("snapshot-create-as", "web", name, "--disk-only");
  for (const disk of disks) qemuIo(disk.replace(/qcow2$/, "two"), "write -P 7 0 4k");
  return { program, pool, image, disks };
}

async function refusedDeletion(program: Program) {
  const web = program.declared.get("web")!;
  const { error } = await program.remove("web").up({ expectFailure: true });
  program.declared.set("web", web);
  return error;
}

let pools = 0;
const qemuIo = (file: string, command: string, ...flags: string[]) =>
  execFileSync("qemu-io", ["-f", "qcow2", ...flags, "-c", command, file]);

for (const power of ["running", "stopped"]) {
  test(`merging a ${power} VM's snapshots as advised keeps its data, and spares the shared image`, lib, async (t) => {
    const { program, image, disks } = await underSnapshots(t);
    if (power === "running") await virsh("start", "web");
    const [content, lifecycle] = [readFileSync(image), recordLifecycle("web")];

    await program.edit("web", { power }).up();
    follow(await refusedDeletion(program));
    assert.ok(readFileSync(image).equals(content));
    assert.deepEqual([...(await virsh("domblklist", "web", "--inactive")).matchAll(/\/.*/g)].flat(), disks);
    for (const disk of disks) qemuIo(disk, "read -P 7 0 4k", "-r", "-U");
    assert.equal(await virsh("snapshot-list", "web", "--name"), "");
    assert.equal(await stateOf(), power === "running" ? "running" : "shut off");
    if (power === "running") assert.deepEqual(lifecycle.events(), []);
    await program.up();
    await program.assertSettled();
  });
}

test("no merge is advised for a disk that something else is built on", lib, async (t) => {
  const { program, pool, disks } = await underSnapshots(t);
  await virsh("pool-refresh", pool.name);
  execFileSync("qemu-img", ["create", "-f", "qcow2", "-F", "qcow2", "-b", disks[0], path.join(pool.dir, "theirs")]);
  const refusal = await refusedDeletion(program);
  assert.match(refusal, /can't be merged while volume ".*theirs" depends on it too/);
  assert.deepEqual(commandsIn(refusal), []);

  await virsh("vol-delete", "theirs", pool.name);
  follow(await refusedDeletion(program));
});
