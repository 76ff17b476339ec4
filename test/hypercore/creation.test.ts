import assert from "node:assert/strict";
import { test } from "node:test";
import { parse } from "yaml";
import { CLONE, onBoth, setUp } from "./support";

const USER_DATA = "#cloud-config\npassword: s3crêt\n";

onBoth("raw cloud-init data reaches the guest, and its CD outlives declared disks", async ({ web, change }) => {
  const metaData = "dsmode: local\nnetwork-interfaces: |\n  iface eth0 inet static\n  address 192.0.2.77\n";
  const vm = await web({ cloudInit: { userData: USER_DATA, metaData }, disks: { boot: { size: "20GiB" } } });
  await change({ disks: { data: { size: "1GiB", bus: "ide" } } });
  assert.equal(vm.cloudInit?.userData, USER_DATA);
  assert.ok(vm.cloudInit.metaData.startsWith(metaData));
  assert.equal(parse(vm.cloudInit.metaData)["local-hostname"], "web");
});

onBoth("static addresses travel in the meta-data, tied to the MACs that the NICs get", async ({ web, program }) => {
  const ipv4 = { address: "192.0.2.10/24", gateway: "192.0.2.254" };
  const vm = await web({
    nics: [
      { ipv4, ipv6: { address: "2001:db8::10/64" } },
      { vlan: 5, ipv4: "dhcp" },
    ],
    cloudInit: { user: "ops", dns: "192.0.2.53" },
    waitFor: { ip: true },
  });
  const [first, second] = vm.running!.nics.map(({ macAddress }) => macAddress.toLowerCase());
  const expected = `auto eth0
iface eth0 inet static
  hwaddress ${first}
  address 192.0.2.10/24
  gateway 192.0.2.254
  dns-nameservers 192.0.2.53
auto eth0:1
iface eth0:1 inet6 static
  hwaddress ${first}
  address 2001:db8::10/64
  dns-nameservers 192.0.2.53
auto eth1
iface eth1 inet dhcp
  hwaddress ${second}
  dns-nameservers 192.0.2.53
`;
  assert.equal(parse(vm.cloudInit!.metaData)["network-interfaces"], expected);
  assert.equal(parse(vm.cloudInit!.userData).user.name, "ops");
  assert.equal(program.outputs("web").ipv4, "192.0.2.10");
});

onBoth("changed user-data is refused or ignored, and never taken for applied", async ({ web, program, change }) => {
  const vm = await web({ cloudInit: { userData: USER_DATA } });
  const userData = "#cloud-config\npassword: other\n";
  assert.match(await program.edit("web", { cloudInit: { userData } }).refusal(), /only at its first boot/);
  assert.match(await change({ cloudInit: { userData, onChange: "ignore" } }), /applies only at a first boot/);
  for (const onChange of ["rerun", "reimage"]) {
    const refusal = await program.edit("web", { cloudInit: { userData, onChange } }).refusal();
    assert.match(refusal, /cloudInit: HyperCore applies it only when it makes a VM.*--replace/);
  }
  assert.deepEqual([vm.cloudInit?.userData, vm.boots], [USER_DATA, 1]);
});

for (const status of [undefined, 500, 502]) {
  onBoth(
    `a clone whose reply is ${status ?? "lost"} is found again`,
    async ({ sim, web, writes }) => {
      const rule = sim.faults.loseReply(CLONE, status);
      assert.equal((await web({ cores: 2 })).running?.numVCPU, 2);
      assert.deepEqual([rule.hits, writes().filter(({ path }) => path.endsWith("/clone")).length], [1, 1]);
    },
    { behaviour: { duplicateVmNames: true }, timings: { clone: 3000 } },
  );
}

onBoth(
  "a clone that is still being made when its run dies is finished by the next",
  async ({ sim, program, declare, writes }) => {
    sim.faults.after(CLONE, () => {
      program.current.alive = false;
      sim.faults.refuse({ times: Infinity }, 403);
    });
    declare("web", { cores: 2 });
    await program.up({ expectFailure: true });
    assert.ok(sim.vms().length === 2 && program.state.size === 0);

    sim.faults.clear();
    await program.up();
    assert.deepEqual([sim.vm("web").running?.numVCPU, sim.vm("web").bootedFrom], [2, "os:template"]);
    assert.equal(writes().filter(({ path }) => path.endsWith("/clone")).length, 1);
  },
  { behaviour: { duplicateVmNames: true }, timings: { clone: 20_000 } },
);

onBoth("tasks that have expired when they are polled are judged by their results", async ({ sim, web, change }) => {
  sim.faults.before({ path: "/TaskTag/*", times: Infinity }, () => sim.expireTasks());
  const vm = await web();
  await change({ cores: 2, disks: { data: { size: "1GiB" } } });
  assert.deepEqual([vm.running?.numVCPU, vm.running?.disks.length], [2, 2]);
});

onBoth(
  "a fleet's writes never clash, while its guests shut down side by side",
  async ({ sim, program, declare }) => {
    const names = ["a", "b", "c", "d", "e", "f"];
    for (const name of names) declare(name);
    await program.up();
    for (const name of names) program.edit(name, { cores: 2 });
    await program.up();
    assert.equal(sim.clashes, 0);
    assert.deepEqual(
      names.map((name) => sim.vm(name).running?.numVCPU),
      [2, 2, 2, 2, 2, 2],
    );
    const shutdowns = sim.requests.filter(({ params }: any) => params.body?.[0]?.actionType === "SHUTDOWN");
    const firstOff = Math.min(...names.map((name) => sim.vm(name).history[1]!.at));
    assert.equal(
      new Set(shutdowns.filter(({ time }) => time < firstOff).map(({ params }) => JSON.stringify(params))).size,
      6,
    );

    const before = sim.requests.length;
    await program.assertSettled();
    assert.equal(sim.requests.slice(before).filter(({ path }) => path.includes("/VirDomain/")).length, 0);
  },
  { timings: { guestShutdown: 2500 } },
);

test("two stacks that write to one cluster clash, and both get through", async (t) => {
  const { sim, program, hypervisor, declare } = await setUp(t, {
    preset: "strict",
    timings: { task: 100, clone: 300 },
  });
  for (const name of ["a", "b"]) declare(name, { cores: 2 });
  // Another spelling of the connection has a queue of its own.
  for (const name of ["c", "d"]) declare(name, { cores: 2, hypervisor: { ...hypervisor, auth: "basic" } });
  await program.up();
  assert.ok(sim.clashes > 0);
  assert.deepEqual(
    ["a", "b", "c", "d"].map((name) => sim.vm(name).running?.numVCPU),
    [2, 2, 2, 2],
  );
});

test("names that repeat are never guessed at, and a replica holds no name", async (t) => {
  const { sim, program, declare, web } = await setUp(t);
  const twin = sim.addVm({ name: "template", disks: [{ content: "twin" }] });
  const replica = sim.addVm({ name: "web", replicaOf: twin.uuid });
  await assert.rejects(web(), new RegExp(`several VMs are called "template".*${twin.uuid}`));

  declare("web", { source: twin.uuid.toUpperCase() });
  await program.up();
  assert.equal(sim.vm(program.outputs("web").uuid).bootedFrom, "twin");
  await program.destroy();
  assert.ok(replica.exists);
});

onBoth("a VM that is gone is made anew, unless the address leads to another cluster", async ({ sim, program, web }) => {
  (await web()).delete();
  const { clusterUUID } = sim;
  sim.clusterUUID = "another";
  assert.match(await program.refusal(), /not the cluster that it was made on/);
  sim.clusterUUID = clusterUUID;
  assert.deepEqual((await program.up()).changes, ["replace web"]);
  assert.equal(sim.vm("web").state, "RUNNING");
});

test("a clone stays on the node that its source is bound to", async (t) => {
  const { sim, web } = await setUp(t, { nodes: 3 });
  const { uuid } = sim.nodes[2]!;
  sim.vm("template").edit({ affinityStrategy: { strictAffinity: true, preferredNodeUUID: uuid } });
  assert.equal((await web()).nodeUUID, uuid);
});
