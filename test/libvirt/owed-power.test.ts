// A stop takes proof that the VM can start again, and what goes wrong after it is waited out.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { renameSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import path from "node:path";
import { test } from "node:test";
import { libvirt } from "../../provider";
import { MINUTE } from "../../provider/time";
import { on } from "../core/setting";
import { createPool, define, lab, restartDaemon, virsh } from "../lab/libvirt";
import { libvirtSite } from "../sites/libvirt";
import { IMAGE, OUTAGES } from "../sites/site";
import { needs } from "../support/needs";
import { Program } from "../support/program";
import { commandsIn, hypervisor, idleVm, stateOf, storedXml } from "./setting";

const lib = needs("libvirt");

async function assertNotStopped(program: Program, why: RegExp) {
  const id = await virsh("domid", "web");
  assert.match(await program.refusal(), why);
  assert.match((await program.up({ expectFailure: true })).error, why);
  assert.deepEqual([await stateOf(), await virsh("domid", "web")], ["running", id]);
}

test("a transient domain is not stopped, and the advice makes it persistent", lib, async (t) => {
  const file = path.join(lab.dir, "passing.xml");
  writeFileSync(
    file,
    `<domain type="qemu"><name>passing</name><memory unit="MiB">32</memory><os><type>hvm</type></os></domain>`,
  );
  await virsh("create", file);
  t.after(() => virsh("destroy passing; undefine passing"));
  const program = new Program();
  program.power("switch", { hypervisor, vm: "passing", restartOn: 1, shutdown: { timeout: "1ms" } });
  await program.up();
  const id = await virsh("domid", "passing");

  for (const edit of [{ state: "stopped" }, { state: "running", restartOn: 2 }]) {
    assert.match(await program.edit("switch", edit).refusal(), /transient domain, which libvirt forgets when it stops/);
    await program.up({ expectFailure: true });
    assert.equal(await virsh("domid", "passing"), id);
  }
  execFileSync("sh", ["-c", commandsIn(await program.refusal())[0]]);
  await program.up();
  assert.deepEqual([await stateOf("passing"), (await virsh("domid", "passing")) === id], ["running", false]);
  assert.doesNotMatch(await storedXml("passing"), /steadyvm/);
});

test("a VM that lacks a file or a network for its next start is not stopped", lib, async (t) => {
  const { program, pool, lifecycle } = await idleVm(t, { disks: { data: { size: "8MiB" } } });
  // An image that the program imports would be put back by the same run.
  const image = await pool.add(IMAGE);
  await program.remove("base").edit("web", { source: image }).up();
  program.edit("web", { cores: 2 });
  async function without(file: string, why: RegExp) {
    renameSync(file, path.join(lab.dir, "away"));
    await assertNotStopped(program, why);
    renameSync(path.join(lab.dir, "away"), file);
    await virsh("pool-refresh", pool.name);
  }

  await without(image, /not stopped: .*first.qcow2, which drive vda needs, is missing/);
  const data = (await pool.volumes()).find((name) => name.includes("data"))!;
  await without(path.join(pool.dir, data), /data.qcow2, which drive vdb needs, is missing/);

  const iso = path.join((await createPool()).dir, "..", "tools.iso");
  writeFileSync(iso, Buffer.alloc(2048));
  await virsh("attach-disk", "web", iso, "sdc", "--type=cdrom", "--targetbus=scsi", "--subdriver=raw", "--config");
  await virsh("destroy web; start web");
  await without(iso, /tools.iso, which drive sdc needs, is missing/);

  await virsh("net-destroy", lab.network);
  await assertNotStopped(program, /not stopped: there is no active network/).finally(() =>
    virsh("net-start", lab.network),
  );
  await program.up();
  assert.equal(lifecycle.starts(), 3);
});

test("a VM of ours that someone has undefined is refused any change, with the same advice", lib, async (t) => {
  const { program, pool } = await idleVm(t);
  await program.up();
  await virsh("undefine", "web");
  assert.match(await program.edit("web", { description: "live" }).refusal(), /transient domain/);
  const { error } = await program.destroy({ expectFailure: true });
  execFileSync("sh", ["-c", commandsIn(error)[0]]);
  await program.destroy();
  assert.deepEqual(await pool.volumes(), []);
});

test("a VM whose host bridge has gone is not stopped, unless its NIC moves to another", lib, async (t) => {
  const ip = (...args: string[]) => execFileSync("ip", ["link", ...args]);
  for (const name of ["br8", "br9"]) ip("add", name, "type", "bridge");
  await define(`<network><name>on-br8</name><forward mode="bridge"/><bridge name="br8"/></network>`, "net-define");
  await virsh("net-start", "on-br8");
  const nics = [{ network: "on-br8" }, { libvirt: { bridge: "br9" } }];
  const { program, lifecycle } = await idleVm(t, { nics });
  await program.up();
  await program.edit("web", { cores: 2 }).preview();

  ip("delete", "br9");
  await assertNotStopped(program, /not stopped: the host has no bridge "br9"/);
  program.edit("web", { nics: [nics[0], { network: lab.network }] });
  ip("delete", "br8");
  await assertNotStopped(program, /not stopped: the host has no bridge "br8"/);
  await program.edit("web", { nics: [{ network: lab.network }, { network: lab.network }] }).up();
  assert.deepEqual([await stateOf(), lifecycle.starts()], ["running", 2]);
});

test("a VM that has the last copy of a deleted disk is not switched off", lib, async (t) => {
  const { program, pool } = await idleVm(t, { disks: { data: { size: "1MiB" } } });
  await program.up();
  const data = (await pool.volumes()).find((name) => name.includes("data"))!;
  rmSync(path.join(pool.dir, data));
  await assertNotStopped(program.edit("web", { power: "stopped" }), /a stop would lose what drive vdb holds/);

  await virsh("destroy", "web");
  assert.match(
    await program.edit("web", { power: "running" }).refusal(),
    /data.qcow2 is gone. Put it back, or detach it/,
  );
  await virsh("detach-disk", "web", "vdb", "--config");
  await program.up();
  assert.deepEqual([await stateOf(), (await pool.volumes()).includes(data)], ["running", true]);
});

test("a VM whose PCI device or machine type the host has lost is not stopped", lib, async (t) => {
  const { program, lifecycle } = await idleVm(t);
  await program.up();
  program.edit("web", { cores: 2 });
  const whole = await storedXml();
  const passThrough = ([domain, bus, slot, which]: string[]) => {
    const address = `<address domain="0x${domain}" bus="0x${bus}" slot="0x${slot}" function="0x${which}"/>`;
    return define(
      whole.replace("</devices>", `<hostdev mode="subsystem" type="pci"><source>${address}</source></hostdev>$&`),
    );
  };

  // Only previews see a device that exists, so it is never taken from the host. A machine with no PCI bus can't tell.
  const present = /pci_(\w+)$/.exec(await virsh("nodedev-list", "--cap", "pci"))?.[1];
  if (present) {
    await passThrough(["fffe", "fe", "1e", "7"]);
    await assertNotStopped(program, /not stopped: the host has no PCI device fffe:fe:1e:7/);
    await passThrough(present.split("_"));
    await program.preview();
    await define(whole);
  }

  // As after an upgrade of QEMU: libvirt takes no such definition, but loads one that it has.
  const file = path.join(lab.dir, "etc/qemu/web.xml");
  await restartDaemon({}, () => writeFileSync(file, whole.replace(/machine='.*?'/, "machine='pc-i440fx-0.1'")));
  await assertNotStopped(program, /not stopped: this host has no machine type "pc-i440fx-0.1"/);
  const [, machine] = /such as "(.*?)"/.exec(await program.refusal())!;
  await program.edit("web", { libvirt: { type: "qemu", machine } }).up();
  assert.deepEqual([await stateOf(), lifecycle.starts()], ["running", 2]);
});

test("a missing file doesn't hold back the restart that takes it out of libvirt.devices", lib, async (t) => {
  const { program, pool, lifecycle } = await idleVm(t);
  const iso = await pool.add(IMAGE, "tools.iso");
  const cd = `<disk type="file" device="cdrom"><source file="${iso}"/><target dev="hdc" bus="ide"/></disk>`;
  const withDevices = (...devices: string[]) => program.edit("web", { libvirt: { type: "qemu", devices } });
  await withDevices(cd).up();
  rmSync(iso);
  await assertNotStopped(
    withDevices(cd, "<watchdog model='i6300esb'/>"),
    /tools.iso, which drive hdc needs, is missing/,
  );
  await withDevices().up();
  assert.doesNotMatch(await virsh("dumpxml", "web"), /tools.iso/);
  assert.deepEqual([await stateOf(), lifecycle.starts()], ["running", 2]);
});

test("over SSH, a dropped connection or a daemon that is away doesn't leave a VM off", lib, async (t) => {
  const sockets: Socket[] = [];
  const relay = createServer((client) => {
    const sshd = connect(lab.ssh.port, lab.ssh.host);
    for (const socket of [client, sshd]) sockets.push(socket.on("error", () => {}));
    client.pipe(sshd).pipe(client);
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  const uri = lab.ssh.uri.replace(`:${lab.ssh.port}/`, `:${(relay.address() as AddressInfo).port}/`);
  const overSsh = libvirt({ uri, ssh: { privateKey: lab.ssh.privateKey, hostKey: lab.ssh.hostKeyFingerprint } });
  const { program, lifecycle } = await idleVm(t, { hypervisor: overSsh });
  t.after(() => relay.close());
  await program.up();

  type Look = () => Promise<unknown>;
  const troubles = [
    () => sockets.splice(0).map((socket) => socket.destroy()),
    // The second look has to dial, whatever became of the first.
    (look: Look) => restartDaemon({}, () => assert.rejects(look().catch(look))),
  ];
  for (const [index, trouble] of troubles.entries()) {
    program.options.wrap = (driver) => {
      const { vms } = driver;
      const forceOff: typeof vms.forceOff = async (vm) => {
        await vms.forceOff(vm);
        await trouble(() => vms.observe(vm));
      };
      return { ...driver, vms: { ...vms, forceOff } };
    };
    await program.edit("web", { cores: index + 2 }).up();
    assert.deepEqual(
      [await virsh("vcpucount", "web", "--live", "--active"), lifecycle.starts()],
      [`${index + 2}`, index + 2],
    );
  }
  program.options.wrap = undefined;
});

test("outages, and a daemon that restarts, don't leave a VM off", lib, async (t) => {
  const { site, hypervisor, program, declare, facts } = await on(t, libvirtSite);
  const source = program.image("base", { hypervisor, path: IMAGE, ...site.args.image });
  await declare({ source, cores: 1, memory: "64MiB" }).up();

  const troubles = [...OUTAGES.map((outage) => () => site.beginOutage(outage, 2 * MINUTE)), restartDaemon];
  for (const trouble of troubles) {
    const before = await facts();
    const lift = site.strike({ label: "destroy", nth: 1, after: () => trouble() });
    const { error } = await program.edit("web", { cores: before.cores + 1 }).up({ expectFailure: "maybe" });
    assert.ok(lift());
    // libvirt's errors don't tell a refusal that will pass from a bad setting, so a refused change goes back.
    assert.match(error, /^$|running on its old settings/);
    const { power, cores, starts } = await facts();
    assert.deepEqual([power, cores, starts], ["running", before.cores + (error ? 0 : 1), before.starts! + 1]);
  }
});
