// Definitions that people have edited by hand: what depends on a setting, what a clone gets, and passwords.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { Findings, prepare } from "../../provider/resources/inputs";
import { define, lab, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { idleVm, stateOf, storedXml } from "./setting";

const lib = needs("libvirt");
const TOO_MUCH = "9000GiB";

const redefine = async (edit: (xml: string) => string) => define(edit(await storedXml()));
const withCpu = (inside: string) => (xml: string) => xml.replace(/<cpu [^]*<\/cpu>|<cpu .*\/>/, `<cpu>${inside}</cpu>`);
const cpusOf = async () => (await storedXml()).match(/<vcpu .*|<topology .*/g)!.join("");

test("the CPU topology follows cores, and a rollback restores it exactly", lib, async (t) => {
  const { program } = await idleVm(t, { cores: 2, libvirt: { type: "qemu", maxCores: 4 }, power: "stopped" });
  await program.up();
  await redefine(withCpu("<topology sockets='1' cores='2' threads='2'/>"));
  await program.edit("web", { libvirt: { type: "qemu" }, power: "running" }).up();
  const before = await cpusOf();

  await program.edit("web", { cores: 6, memory: TOO_MUCH }).up({ expectFailure: true });
  assert.deepEqual([await cpusOf(), await stateOf()], [before, "running"]);
  assert.match(await program.edit("web", { cores: 5, memory: "128MiB" }).refusal(), /cores: 5 vCPUs.*multiple of 2/);
  await program.edit("web", { cores: 6 }).up();
  assert.match(await virsh("dumpxml", "web"), /<topology sockets='1'.* cores='3' threads='2'/);
});

test("cores and memory that NUMA cells share out are refused in preview", lib, async (t) => {
  const { program } = await idleVm(t, { cores: 2, power: "stopped" });
  await program.up();
  const cell = (id: number) => `<cell id='${id}' cpus='${id}' memory='65536'/>`;
  await redefine(withCpu(`<numa>${cell(0)}${cell(1)}</numa>`));
  const refusal = await program.edit("web", { cores: 4, memory: "256MiB" }).refusal();
  assert.match(refusal, /cores: can't change, because the VM's NUMA[^]*memory: can't change/);
});

test("a clone keeps its source's console password, and runs beside it", lib, async (t) => {
  const { program, basics } = await idleVm(t, { power: "stopped" });
  await program.up();
  const devices = `<graphics type='vnc' port='5977' autoport='no' listen='127.0.0.1' passwd='hush'/>
    <serial type='file'><source path='${lab.dir}/console.log'/></serial>`;
  const identity = "<genid/><sysinfo type='smbios'><system><entry name='product'>Till</entry></system></sysinfo>";
  await redefine((xml) => xml.replace("</devices>", `${devices}</devices>${identity}`));
  program.vm("clone", { ...basics, source: "web" });
  await program.up();
  await virsh("start", "web");

  const [original, clone] = [await storedXml(), await storedXml("clone")];
  assert.match(clone, /Till[^]*passwd='hush'/);
  for (const own of [/<genid>.+</, /console\.log.*/, /<mac .*/])
    assert.notEqual(own.exec(clone)![0], own.exec(original)![0]);
  assert.equal(await stateOf("clone"), "running");
});

test("NICs with pinned MACs swap, lose the first and get it back, and a failed swap is undone", lib, async (t) => {
  const a = { network: lab.network, mac: "52:54:00:00:00:0a" };
  const b = { network: lab.secondNetwork, mac: "52:54:00:00:00:0b" };
  const { program, lifecycle } = await idleVm(t, { nics: [a, b] });
  await program.up();
  const running = async () =>
    [...(await virsh("domiflist", "web")).matchAll(/network +(\S+) +\S+ +(\S+)/g)].map(([, network, mac]) => ({
      network,
      mac,
    }));

  for (const nics of [[b, a], [b]]) {
    await program.edit("web", { nics, memory: TOO_MUCH }).up({ expectFailure: true });
    assert.deepEqual(await running(), [a, b]);
  }
  for (const nics of [[b, a], [a], [b, a]]) {
    const stops = lifecycle.stops();
    await program.edit("web", { nics, memory: "128MiB" }).up();
    assert.deepEqual([await running(), lifecycle.stops() - stops], [nics, 1]);
    await program.assertSettled();
  }
});

test("a password in libvirt.devices is a secret, in a forecast and in a snapshot", lib, async (t) => {
  const withConsole = (password: string) => ({
    libvirt: { type: "qemu", devices: [`<graphics passwd='${password}' type='vnc' listen='127.0.0.1'/>`] },
  });
  const found = new Findings();
  prepare(withConsole("hush-one"), found);
  const { program } = await idleVm(t, { ...withConsole("hush-one"), snapshot: { before: "restart" } });
  program.declared.get("web")!.options.secrets = found.secrets;
  await program.up();

  const { messages } = await program.edit("web", withConsole("hush-two")).up();
  const snapshot = execFileSync("virsh", ["-r", "-c", lab.uri, "snapshot-dumpxml", "web", "steadyvm-1"]);
  assert.match(messages, /will restart: libvirt.devices/);
  assert.doesNotMatch(`${messages}${snapshot.toString()}`, /hush/);
  assert.match(await virsh("dumpxml", "web", "--security-info"), /passwd='hush-two'/);
});

test("a password in libvirt.devices can't be read on the read-only socket, and survives a rollback", lib, async (t) => {
  const vnc = (password: string) => `<graphics type='vnc' listen='127.0.0.1' passwd='${password}'/>`;
  const withConsole = (password: string) => ({ libvirt: { type: "qemu", devices: [vnc(password)] } });
  const readable = () =>
    [[], ["--inactive"]]
      .map((flags) => execFileSync("virsh", ["-r", "-c", lab.uri, "dumpxml", "web", ...flags]))
      .join("");
  const { program } = await idleVm(t, withConsole("hush-one"));
  await program.up();
  await program.assertSettled();
  assert.doesNotMatch(readable(), /hush/);

  await program.edit("web", { ...withConsole("hush-two"), memory: TOO_MUCH }).up({ expectFailure: true });
  assert.match(await virsh("dumpxml", "web", "--security-info"), /passwd='hush-one'/);
  await program.edit("web", { memory: "128MiB" }).up();
  assert.match(await virsh("dumpxml", "web", "--security-info"), /passwd='hush-two'/);
  assert.doesNotMatch(readable(), /hush/);

  // As release 0.1.0 noted it.
  const notes = JSON.parse(
    />(.*)</
      .exec(await virsh("metadata", "web", "urn:pulumi-steadyvm:notes"))![1]
      .replaceAll("&lt;", "<")
      .replaceAll("&gt;", ">"),
  );
  const old = JSON.stringify({ ...notes, devices: [vnc("hush-two")] }).replaceAll("<", "&lt;");
  await virsh(
    "metadata",
    "web",
    "urn:pulumi-steadyvm:notes",
    "--live",
    "--config",
    "--key",
    "steadyvm-notes",
    "--set",
    `<notes>${old}</notes>`,
  );
  assert.match(readable(), /hush/);
  await program.assertSettled();
  await program.edit("web", { description: "anything" }).up();
  assert.doesNotMatch(readable(), /hush/);
});

test("a hand edit that waits for the next start, and can't boot, doesn't leave the VM off", lib, async (t) => {
  const { program } = await idleVm(t, { cores: 1 });
  await program.up();
  await virsh("attach-disk", "web", "/nonexistent/extra.img", "vdx", "--config");
  const { messages } = await program.edit("web", { cores: 2 }).up({ expectFailure: true });
  assert.match(messages, /started as it last ran/);
  assert.equal((await virsh("domstate", "web")).trim(), "running");
  assert.match(await virsh("dumpxml", "web", "--inactive"), /extra\.img/);
});
