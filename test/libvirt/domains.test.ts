import assert from "node:assert/strict";
import { test } from "node:test";
import { libvirt } from "../../provider";
import { Domains } from "../../provider/drivers/libvirt/rpc/domains";
import { define, lab, recordLifecycle, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { hypervisor, idleVm, stateOf, storedXml } from "./setting";

const lib = needs("libvirt");

const redefine = async (edit: (xml: string) => string) => define(edit(await storedXml()));

test("a guest that exits between the last poll and the force counts as stopped", lib, async (t) => {
  const { program } = await idleVm(t);
  await program.up();
  program.options.wrap = (driver) => {
    const forceOff: typeof driver.vms.forceOff = async (vm) => (await virsh("destroy", "web"), driver.vms.forceOff(vm));
    return { ...driver, vms: { ...driver.vms, forceOff } };
  };
  await program.edit("web", { cores: 2 }).up();
  assert.equal(await virsh("vcpucount", "web", "--live", "--active"), "2");
});

test("host-model and a short machine name cause no diff, though libvirt expands both", lib, async (t) => {
  const { program, lifecycle } = await idleVm(t, { libvirt: { type: "qemu", cpuMode: "host-model", machine: "q35" } });
  await program.up();
  assert.match(await virsh("dumpxml", "web"), /machine='pc-q35-[^]*<cpu mode='custom'/);
  await program.refresh();
  await program.assertSettled();

  await program
    .edit("web", { libvirt: { type: "qemu", cpuMode: "maximum", machine: "q35" }, disks: { a: { size: "1MiB" } } })
    .up();
  await program.edit("web", { disks: { a: { size: "1MiB" }, b: { size: "1MiB" }, c: { size: "1MiB" } } }).up();
  assert.equal(lifecycle.starts(), 2);
  await program.assertSettled();
  assert.match(
    await program.edit("web", { libvirt: { machine: "pc" } }).refusal(),
    /libvirt\.machine: can't go from q35/,
  );
});

test("after a first start that is refused, the next up converges on one domain", lib, async (t) => {
  const { program, pool } = await idleVm(t, { memory: "9000GiB", cloudInit: { user: "ops" } });
  assert.match(
    (await program.up({ expectFailure: true })).error,
    /Could not create VM "web"\. libvirt says.*The VM is stopped/,
  );
  await program.edit("web", { memory: "64MiB" }).up();
  assert.equal(await virsh("list", "--all", "--name"), "web");
  assert.equal(await stateOf(), "running");
  assert.equal((await pool.volumes()).length, 3);
});

test("three full clones succeed while the pool is being refreshed", lib, async (t) => {
  const { program, pool, basics } = await idleVm(t, { clone: "full", power: "stopped", cloudInit: {} }, lab.tinyImage);
  for (const name of ["two", "three"]) program.vm(name, { ...basics, clone: "full", power: "stopped", cloudInit: {} });
  const run = { done: false };
  const refreshing = (async () => {
    while (!run.done) await virsh("pool-refresh", pool.name).catch(() => {});
  })();
  await program.up().finally(() => (run.done = true));
  await refreshing;
  assert.equal((await pool.volumes()).length, 7);
  assert.doesNotMatch(
    await virsh(
      "vol-dumpxml",
      (await pool.volumes()).find((name) => name.includes("boot0"))!,
      pool.name,
    ),
    /backingStore/,
  );
});

test("a paused or saved VM is woken, and a saved one still gets its change", lib, async (t) => {
  const { program } = await idleVm(t);
  await program.up();
  await virsh("suspend", "web");
  assert.match((await program.up()).messages, /will start: power paused -> running/);
  assert.equal(await stateOf(), "running");

  await virsh("managedsave", "web");
  assert.match((await program.edit("web", { cores: 2 }).up()).messages, /will restart: cores 1 -> 2/);
  assert.equal(await virsh("vcpucount", "web", "--live", "--active"), "2");
});

test("every setting reaches the definition, and what others put there stays", lib, async (t) => {
  const { program, lifecycle } = await idleVm(t);
  await program.up();
  const theirs = `<other:note xmlns:other="urn:other">kept</other:note>`;
  await redefine((xml) =>
    xml
      .replace("<metadata>", `<metadata>${theirs}`)
      .replace("<devices>", `<devices><graphics type='vnc' passwd='hush'/>`),
  );

  program.edit("web", {
    name: "wëb <2> & 'co'",
    autostart: false,
    bootOrder: ["nic0", "data", "boot"],
    disks: {
      boot: { bus: "scsi", libvirt: { cache: "writeback" } },
      data: { size: "2MiB", bus: "sata", libvirt: { format: "raw", discard: false } },
    },
    nics: [{ network: lab.secondNetwork, model: "e1000", mac: "52-54-00-AA-BB-CC" }],
    libvirt: { type: "qemu", serialConsole: false, devices: "<watchdog model='i6300esb'/>" },
  });
  await program.up();
  const xml = await virsh("dumpxml", "wëb <2> & 'co'", "--security-info");
  const expected = [
    theirs,
    "passwd='hush'",
    "<watchdog",
    "cache='writeback'",
    "bus='sata'",
    "type='raw'",
    "52:54:00:aa:bb:cc",
    "network='lab2'",
    "'e1000'",
  ];
  for (const text of expected) assert.ok(xml.includes(text), text);
  assert.match(xml, /<interface[^]*<boot order='1'/);
  assert.doesNotMatch(xml, /<serial/);
  assert.equal(lifecycle.stops(), 1);
  assert.equal(await virsh("list", "--autostart", "--name"), "");
  await program.assertSettled();

  await program.edit("web", { name: "web", libvirt: { type: "qemu", devices: [] } }).up();
  assert.doesNotMatch(await virsh("dumpxml", "web"), /<watchdog/);
});

test("UEFI firmware is set, and its variables go with the VM", lib, async (t) => {
  const { program } = await idleVm(t, { firmware: "uefi", libvirt: { type: "qemu", machine: "q35" } });
  await program.up();
  assert.match(await virsh("dumpxml", "web"), /type='pflash'/);
  await program.assertSettled();
});

test("a template is never started, backs linked clones, and can't go before them", lib, async (t) => {
  const { program, basics, web, lifecycle, pool } = await idleVm(t, {
    template: true,
    disks: { data: { size: "4MiB" } },
  });
  program.vm("clone", { ...basics, source: web, cores: undefined, disks: { data: { slot: 1, size: "8MiB" } } });
  await program.up();
  assert.deepEqual([lifecycle.starts(), await stateOf("clone")], [0, "running"]);
  assert.match(await virsh("domblkinfo", "clone", "vdb"), /Capacity:\s+8388608/);
  assert.notEqual(
    /mac address='.*'/.exec(await storedXml("clone"))![0],
    /mac address='.*'/.exec(await storedXml())![0],
  );
  assert.match(
    await program.edit("web", { template: false }).refusal(),
    /template: can't change while .* depends on this template/,
  );

  const volumes = await pool.volumes();
  const { error } = await program.edit("clone", { source: "web" }).remove("web").up({ expectFailure: true });
  assert.match(error, /Its disks are used by .*clone/);
  assert.deepEqual(await pool.volumes(), volumes);
});

test("bad input is refused in preview by name, and nothing is touched", lib, async (t) => {
  const { program, pool } = await idleVm(t);
  const good = program.declared.get("web")!;
  const cases: [object, RegExp][] = [
    [{ memory: 2048 }, /memory: needs a unit: write "2048MiB" or "2048GiB"/],
    [
      { nics: [{ network: "nope" }] },
      /nics\[0\]\.network: there is no active network "nope"\. The active ones are: .*lab/,
    ],
    [{ disks: { data: { size: "1GiB", storage: "nope" } } }, /disks\.data\.storage: there is no storage pool "nope"/],
    [{ cores: 999 }, /cores: this host allows at most \d+/],
    [{ proxmox: { pool: "x" } }, /proxmox: has no meaning on libvirt/],
    [{ node: "elsewhere" }, /node: libvirt has one host/],
  ];
  const withSource: [object, RegExp][] = [
    [{ source: "nope" }, /source: "nope" is neither a VM nor a volume/],
    [{ nics: [{ network: lab.network, vlan: 5 }] }, /nics\[0\]\.vlan: network "lab" can't tag/],
    [{ libvirt: { devices: "<a><b>" } }, /libvirt\.devices: entry 0 must be well-formed/],
    [{ name: "a/b" }, /name: must be at most 200 bytes long, with no "\/"/],
  ];
  for (const [exists, list] of [
    [false, cases],
    [true, [...cases, ...withSource]],
  ] as const) {
    if (exists) await program.up();
    const [lifecycle, before] = [recordLifecycle("web"), [await pool.volumes(), exists && (await storedXml())]];
    for (const [edit, expected] of list) {
      assert.match(await program.edit("web", edit).refusal(), expected);
      if (exists) await program.up({ expectFailure: true });
      program.declared.set("web", good);
    }
    assert.deepEqual([await pool.volumes(), exists && (await storedXml())], before);
    assert.deepEqual(lifecycle.events(), []);
  }
  program.vm("small", { ...good.args, disks: { boot: { size: "8MiB" } } });
  assert.match(await program.refusal(), /disks\.boot\.size: 8MiB is less than the source's 64MiB/);
});

test("a read-only socket is enough for a preview, and not for an update", lib, async (t) => {
  const { program } = await idleVm(t);
  await program.up();
  const readOnly = libvirt({ uri: `${lab.uri}-ro` });
  program
    .edit("base", { hypervisor: readOnly })
    .edit("web", { hypervisor: readOnly, cores: 2, nics: [{ network: lab.secondNetwork }] });
  assert.match(
    (await program.preview()).messages,
    /^will restart: nics\[0\]\.network "lab" -> "lab2", cores 1 -> 2 need/,
  );
  assert.match((await program.up({ expectFailure: true })).error, /read only access.*The VM is running/);
  await program.edit("base", { hypervisor }).edit("web", { hypervisor }).up();
});

test("a power state that we don't know is an error, and the VM is left alone", lib, async (t) => {
  const { program } = await idleVm(t);
  await program.up();
  const [uuid, lifecycle] = [await virsh("domuuid", "web"), recordLifecycle("web")];
  for (const state of [0, 8]) {
    const stats = t.mock.method(Domains.prototype, "stats", async () => new Map([[uuid, { "state.state": state }]]));
    const { error } = await program.edit("web", { cores: 2 }).up({ expectFailure: true });
    stats.mock.restore();
    assert.match(error, new RegExp(`unknown power state \\(${state}\\) for VM "web"`));
  }
  assert.deepEqual([lifecycle.events(), await virsh("vcpucount", "web", "--config", "--active")], [[], "1"]);
});

test("a vlan on a host bridge is refused in preview where libvirt would refuse the start", lib, async (t) => {
  const { program } = await idleVm(t, { nics: [{ libvirt: { bridge: "virbr2" } }], power: "stopped" });
  await program.up();
  program.edit("web", { nics: [{ libvirt: { bridge: "virbr2" }, vlan: 20 }] });
  if (Number(/daemon: (\d+)/.exec(await virsh("version", "--daemon"))![1]) < 11) {
    assert.match(await program.refusal(), /nics\[0\]\.vlan: a host bridge can't tag/);
    await redefine((xml) => xml.replace("</interface>", "<vlan><tag id='5'/></vlan>$&"));
    await assert.rejects(virsh("start", "web"), /vlan tag not supported/);
    await redefine((xml) => xml.replace("</interface>", "<virtualport type='openvswitch'/>$&"));
  }
  await program.up();
  assert.match(await storedXml(), /<tag id='20'/);
});
