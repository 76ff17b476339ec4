// LibvirtNetwork, LibvirtPool and reserved addresses.
import assert from "node:assert/strict";
import { existsSync, writeFileSync, rmSync } from "node:fs";
import path from "node:path";
import { test, type TestContext } from "node:test";
import { lab, virsh } from "../lab/libvirt";
import { IMAGE } from "../sites/site";
import { needs } from "../support/needs";
import { Program } from "../support/program";
import { hypervisor, stateOf } from "./setting";

const lib = needs("libvirt");
const bothXml = async (name = "club") => [
  await virsh("net-dumpxml", name),
  await virsh("net-dumpxml", name, "--inactive"),
];
const names = async (kind: string) => (await virsh(`${kind}-list`, "--all", "--name")).split(/\s+/);

function club(t: TestContext, nic: object = {}) {
  const program = new Program();
  t.after(() => program.destroy());
  const storage = program.pool("shelf", { hypervisor, path: `${lab.dir}/shelf/` });
  const network = program.network("club", { hypervisor, mode: "isolated", ipv4: "192.0.2.0/24" });
  const source = program.image("base", { hypervisor, path: IMAGE, storage });
  const idle = { cores: 1, memory: "64MiB", libvirt: { type: "qemu" }, shutdown: { timeout: "1ms" } };
  const vm = (name: string, own: object) => (
    program.vm(name, { hypervisor, source, ...idle, nics: [{ network, ...own }] }),
    program
  );
  return { program: vm("web", nic), vm };
}

test("a network and a pool start with the host, change live where they can, and leave nothing", lib, async (t) => {
  const { program } = club(t);
  await program.up();
  assert.match(await virsh("net-list", "--autostart"), /club +active/);
  assert.match(await virsh("pool-list", "--autostart"), /shelf +active/);
  assert.match((await bothXml())[0], /address='192.0.2.1' prefix='24'[^]*start='192.0.2.2' end='192.0.2.254'/);
  await program.assertSettled();

  const port = await virsh("net-port-list", "club");
  const dhcp = { start: "192.0.2.100", end: "192.0.2.150" };
  const { messages } = await program.edit("club", { dhcp, dns: { hosts: { a: "192.0.2.5", B: "192.0.2.5" } } }).up();
  assert.match(messages, /^will change live: dhcp .*, dns.hosts/);
  for (const xml of await bothXml()) assert.match(xml, /<hostname>a<[^]*<hostname>b<[^]*start='192.0.2.100'/);
  assert.equal(await virsh("net-port-list", "club"), port);

  await virsh("net-autostart", "club", "--disable");
  assert.match((await program.up()).messages, /autostart false -> true/);
  await program.destroy();
  assert.ok(![...(await names("net")), ...(await names("pool"))].some((name) => ["club", "shelf"].includes(name)));
});

test(
  "a change that restarts a network names the guests that it cuts off, and a failed one goes back",
  lib,
  async (t) => {
    const { program } = club(t);
    await program.up();
    const { messages } = await program
      .edit("club", { mode: "nat", ipv4: "198.51.100.0/25", ipv6: "2001:db8::/64" })
      .preview();
    assert.match(messages, /will disconnect: mode "isolated" -> "nat", ipv4 [^]*Cut off until restarted: VM "web"/);
    await program.edit("club", { ipv6: undefined }).up();
    assert.match((await bothXml())[0], /<forward mode='nat'[^]*start='198.51.100.2' end='198.51.100.126'/);
    await program.assertSettled();

    const { error } = await program.edit("club", { bridge: "lo" }).up({ expectFailure: true });
    assert.match(error, /runs on its old settings/);
    assert.match(await virsh("net-list"), /club +active/);
    const taken = /address='([\d.]+)'/.exec((await bothXml(lab.network))[0].split("<ip")[1])![1];
    assert.match(
      await program.edit("club", { bridge: undefined, ipv4: `${taken}/28` }).refusal(),
      /ipv4: overlaps the network "lab"/,
    );
  },
);

test("neither is removed or replaced while it is in use, and a stranger's name is refused", lib, async (t) => {
  const { program } = club(t);
  await program.up();
  assert.match(
    await program.edit("club", { name: "other" }).refusal(),
    /name: it can't be replaced, because it is in use by VM "web"/,
  );
  program.edit("club", { name: undefined }).network("lab", { hypervisor, mode: "isolated" });
  assert.match(await program.refusal(), /another network is called "lab"/);

  program.remove("lab").edit("web", { nics: [{ network: "club" }] });
  assert.match(
    (await program.remove("club").up({ expectFailure: true })).error,
    /It is kept, because it is in use by VM "web"/,
  );
  const file = path.join(lab.dir, "shelf/notes.img");
  writeFileSync(file, "mine");
  assert.match((await program.destroy({ expectFailure: true })).error, /in use by volume "shelf\/notes.img"/);
  assert.ok(existsSync(file));
  rmSync(file);
});

test("a killed creation of a network is taken back", lib, async (t) => {
  const program: Program = new Program({
    wrap(driver) {
      // A killed run doesn't close its connection, which would keep this process alive.
      t.after(() => driver.close());
      const network = driver.hostResources!.network;
      const apply = (...args: Parameters<typeof network.apply>) =>
        network.apply(...args).then(() => (kills-- > 0 ? program.current.kill() : undefined));
      return {
        ...driver,
        hostResources: { ...driver.hostResources!, network: Object.assign(Object.create(network), { apply }) },
      };
    },
  });
  let kills = 1;
  t.after(() => program.destroy());
  program.network("club", { hypervisor, mode: "isolated" });
  await program.up({ expectFailure: true });
  const uuid = await virsh("net-uuid", "club");
  await program.up();
  assert.deepEqual([await virsh("net-uuid", "club"), program.outputs("club").uuid], [uuid, uuid]);
});

test("a reserved address follows its NIC, is rolled back, is repaired, and goes with the VM", lib, async (t) => {
  const reserve = (address: string) => ({ libvirt: { reserve: address } });
  const { program, vm } = club(t, reserve("192.0.2.10"));
  const reserved = async () =>
    (await bothXml()).map((xml) => [...xml.matchAll(/<host mac=.* ip='(.*)'/g)].map(([, ip]) => ip).join());
  await program.up();
  assert.deepEqual([await reserved(), program.outputs("web").ipv4], [["192.0.2.10", "192.0.2.10"], "192.0.2.10"]);
  assert.match(await vm("db", reserve("192.0.2.10")).refusal(), /192.0.2.10 is taken by VM "web"/);
  vm("cache", reserve("192.0.2.20"));
  assert.match(await vm("db", reserve("192.0.2.20")).refusal(), /192.0.2.20 is taken by VM "(cache|db)"/);
  program.remove("cache");
  assert.match(await vm("db", reserve("192.0.2.1")).refusal(), /not among the addresses for guests/);
  program.remove("db");

  await vm("web", reserve("192.0.2.11")).edit("web", { memory: "9000GiB" }).up({ expectFailure: true });
  assert.deepEqual([await reserved(), await stateOf()], [["192.0.2.10", "192.0.2.10"], "running"]);
  program.edit("club", { ipv4: "198.51.100.0/24" });
  assert.match(
    (await vm("web", reserve("198.51.100.11")).preview()).messages,
    /will restart: nics\[0\].libvirt.reserve/,
  );
  await program.up();

  await virsh("net-update", "club", "delete", "ip-dhcp-host", "<host ip='198.51.100.11'/>", "--live", "--config");
  assert.doesNotMatch((await program.up()).messages, /will restart/);
  assert.deepEqual(await reserved(), ["198.51.100.11", "198.51.100.11"]);
  await program.remove("web").up();
  assert.deepEqual(await reserved(), ["", ""]);
});
