// From the request to shut down until the VM runs, we owe it power.
import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { MINUTE, SECOND } from "../../provider/time";
import { hypercoreSite } from "../sites/hypercore";
import { type Call, IMAGE, OTHER_IMAGE, OUTAGES } from "../sites/site";
import { Program } from "../support/program";
import { on, SIMULATORS } from "./setting";

const isPowerCall = ({ writes, label }: Call) => writes && /status\/(start|shutdown)$|action$/.test(label);
const SHUTDOWN = { label: isPowerCall, nth: 1 };

const isOff = (vm: any) => vm.power === "stopped" || vm.state === "SHUTOFF";

for (const [platform, open] of Object.entries(SIMULATORS)) {
  /** A running VM with one core, whose guest takes a while to shut down. */
  async function running(t: TestContext, args: object = {}) {
    const setting = await on<Awaited<ReturnType<typeof open>>>(t, open);
    const { site, program, declare, facts } = setting;
    await declare({ source: site.template, cores: 1, ...args }).up();
    site.sim.vm("web").setGuest({ shutdownTime: 4 * SECOND });
    await site.clock.sleep(4 * SECOND);

    /** How the VM is once all has gone quiet. */
    const later = async () => {
      await program.current.guardian;
      for (let waited = 0; waited < MINUTE; waited += 5 * SECOND) await site.clock.sleep(5 * SECOND);
      const { power, cores, starts } = await facts();
      return { power, cores, starts };
    };
    /** Runs `work` once the guest has been asked to shut down, and has had a second to begin. */
    const onShutdown = (work: () => unknown) =>
      site.strike({ ...SHUTDOWN, after: () => void site.clock.sleep(SECOND).then(work) });
    const onceOff = (work: () => unknown) =>
      site.strike({ label: () => isOff(site.sim.vm("web")), nth: 1, before: work });
    return { ...setting, later, onShutdown, onceOff };
  }

  for (const outage of OUTAGES) {
    test(`${platform}: ten minutes of ${outage} during a restart don't leave the VM off`, async (t) => {
      const { site, program, later, onShutdown, onceOff } = await running(t);
      onShutdown(() =>
        outage === "failing starts"
          ? site.beginOutage(outage, 10 * MINUTE)
          : onceOff(() => site.beginOutage(outage, 10 * MINUTE)),
      );
      const began = site.clock.now();
      const { error, progress } = await program.edit("web", { cores: 2 }).up({ expectFailure: "maybe" });
      assert.ok(site.clock.now() - began >= 10 * MINUTE);
      assert.match(progress.join("\n"), /bring the VM back|waiting for/);
      // HyperCore gives no reason for a write that fails, so it counts against the change.
      const goesBack = platform === "hypercore" && /writes|starts/.test(outage);
      assert.match(error, goesBack ? /running on its old settings/ : /^$/);
      assert.deepEqual(await later(), { power: "running", cores: goesBack ? 1 : 2, starts: 2 });
    });
  }

  test(`${platform}: settings that can't boot go back promptly, and an outage doesn't end that`, async (t) => {
    const { site, program, later } = await running(t);
    let began = site.clock.now();
    program.edit("web", { memory: "9000GiB" });
    assert.match((await program.up({ expectFailure: true })).error, /running on its old settings/);
    assert.ok(site.clock.now() - began < 2 * MINUTE);

    const isStart = () =>
      site.sim.requests.slice(-1).some((each) => /status\/start|"START"/.test(JSON.stringify(each)));
    site.strike({ label: isStart, nth: 1, after: () => site.beginOutage("refused writes", 10 * MINUTE) });
    began = site.clock.now();
    assert.match((await program.up({ expectFailure: true })).error, /running on its old settings/);
    assert.ok(site.clock.now() - began >= 10 * MINUTE);
    assert.deepEqual(await later(), { power: "running", cores: 1, starts: 3 });
  });

  test(`${platform}: an outage that outlasts the deadline ends in an error that opens on the VM's state`, async (t) => {
    const { site, program, declare, onShutdown } = await running(t);
    onShutdown(() => site.beginOutage("failing starts", Infinity));
    declare({ source: site.template, cores: 2 }).declared.get("web")!.options = { timeouts: { update: "1m" } };
    const began = site.clock.now();
    assert.match((await program.up({ expectFailure: true })).error, /"web"\. THE VM IS STOPPED/);
    assert.ok(site.clock.now() - began < 10 * MINUTE);
  });

  test(`${platform}: a guest that could not be asked to shut down is not forced off`, async (t) => {
    const { site, program, later } = await running(t);
    site.strike({ ...SHUTDOWN, before: () => void site.beginOutage("no answer", 5 * MINUTE) });
    const { messages } = await program.edit("web", { cores: 2 }).up();
    assert.doesNotMatch(messages, /forced off/);
    assert.deepEqual(await later(), { power: "running", cores: 2, starts: 2 });
  });

  test(`${platform}: a cancelled run says what it waits for, and ends with the VM running`, async (t) => {
    const { program, later, onShutdown } = await running(t);
    onShutdown(() => program.current.cancel());
    const { messages, killed, watched } = await program.edit("web", { cores: 2 }).up({ expectFailure: true });
    assert.match(messages, /cancelled during a restart. Waiting until the VM is running again/);
    assert.deepEqual([killed, watched.size], [false, 0]);
    assert.deepEqual(await later(), { power: "running", cores: 2, starts: 2 });
    await program.up();
    assert.deepEqual(await later(), { power: "running", cores: 2, starts: 2 });
  });

  test(`${platform}: the guardian starts a VM whose provider is killed, on the old settings if need be`, async (t) => {
    const { program, later, onShutdown } = await running(t);
    for (const [edit, starts] of [
      [{ cores: 2 }, 2],
      [{ cores: 3, memory: "9000GiB" }, 3],
    ] as const) {
      onShutdown(() => program.current.kill({ spareGuardian: true }));
      await program.edit("web", edit).up({ expectFailure: true });
      assert.deepEqual(await later(), { power: "running", cores: 2, starts });
    }
  });

  test(`${platform}: the guardian outlasts a login that fails as it begins`, async (t) => {
    const { site, program, later, onShutdown } = await running(t);
    onShutdown(() => (site.beginOutage("failing logins", 3 * MINUTE), program.current.kill({ spareGuardian: true })));
    await program.edit("web", { cores: 2 }).up({ expectFailure: true });
    assert.deepEqual(await later(), { power: "running", cores: 2, starts: 2 });
  });

  test(`${platform}: the guardian yields to a newer run that wants the VM off`, async (t) => {
    const { site, program, later, onShutdown } = await running(t);
    site.sim.vm("web").setGuest({ shutdownTime: 55 * SECOND });
    onShutdown(() => program.current.kill({ spareGuardian: true }));
    const { guardian } = await program.edit("web", { cores: 2 }).up({ expectFailure: true });
    await site.clock.sleep(SECOND);
    await Promise.all([guardian, program.edit("web", { power: "stopped" }).up()]);
    assert.deepEqual(await later(), { power: "stopped", cores: 2, starts: 1 });
  });

  test(`${platform}: an unfinished change doesn't start an unmanaged VM that someone has stopped since`, async (t) => {
    const { site, program, later, facts } = await running(t);
    await program.edit("web", { power: "unmanaged" }).up();
    // Killed while it waits for the guest that it has started.
    const restartGroup = { name: "web", healthy: "false" };
    const kill = async () => {
      while ((await facts()).starts! < 2) await site.clock.sleep(100);
      await site.clock.sleep(5 * SECOND);
      program.current.kill();
    };
    await Promise.all([kill(), program.edit("web", { cores: 2, restartGroup }).up({ expectFailure: true })]);
    await site.byHand.stop("web");
    const { messages } = await program.edit("web", { restartGroup: undefined }).up();
    assert.doesNotMatch(messages, /will start/);
    assert.deepEqual(await later(), { power: "stopped", cores: 2, starts: 2 });
  });

  test(`${platform}: an unmanaged VM that a killed run took down is started`, async (t) => {
    const { program, later, onShutdown } = await running(t);
    await program.edit("web", { power: "unmanaged" }).up();
    onShutdown(() => program.current.kill());
    await program.edit("web", { cores: 2 }).up({ expectFailure: true });
    assert.equal((await later()).power, "stopped");
    await program.up();
    assert.deepEqual(await later(), { power: "running", cores: 2, starts: 2 });
  });

  /** A `PowerState` for a VM that no resource owns. */
  async function borrowed(t: TestContext) {
    const setting = await running(t, { onDelete: "keep", description: "Ask Ada first" });
    const { site, program, hypervisor } = setting;
    await program.destroy();
    program.power("switch", { hypervisor, vm: "web", restartOn: [1] });
    await program.up();
    const notes = () => JSON.stringify(site.sim.vm("web").stored.description);
    return { ...setting, notes, before: notes() };
  }

  for (const edit of [{ restartOn: [2] }, { state: "stopped" }]) {
    test(`${platform}: a PowerState that is killed as it applies ${JSON.stringify(edit)}, and reverted, ends running`, async (t) => {
      const { program, later, onShutdown, notes, before } = await borrowed(t);
      onShutdown(() => program.current.kill());
      await program.edit("switch", edit).up({ expectFailure: true });
      const { messages } = await program.edit("switch", { restartOn: [1], state: "running" }).up();
      assert.match(messages, /already on its way down/);
      assert.deepEqual([await later(), notes()], [{ power: "running", cores: 1, starts: 2 }, before]);
      await program.assertSettled();
    });
  }

  test(`${platform}: a PowerState whose restart the guardian has finished doesn't restart again`, async (t) => {
    const { program, later, onShutdown, notes, before } = await borrowed(t);
    onShutdown(() => program.current.kill({ spareGuardian: true }));
    await program.edit("switch", { restartOn: [2] }).up({ expectFailure: true });
    assert.deepEqual(await later(), { power: "running", cores: 1, starts: 2 });
    await program.up();
    assert.deepEqual([await later(), notes()], [{ power: "running", cores: 1, starts: 2 }, before]);
    await program.assertSettled();
  });

  test(`${platform}: a VM's change and its PowerState's restartOn cost one restart`, async (t) => {
    const { program, hypervisor, later } = await running(t, { power: "unmanaged" });
    program.power("switch", { hypervisor, vm: program.handle("web"), restartOn: [1] });
    await program.up();
    const { starts } = await later();
    const both = (cores: number, restartOn: unknown) =>
      program.edit("web", { cores }).edit("switch", { restartOn }).up();
    await both(2, [2]);
    assert.deepEqual(await later(), { power: "running", cores: 2, starts: starts! + 1 });
    await program.assertSettled();

    // What is known only after that restart may have changed the guest since.
    await both(3, [3, program.handle("web").get("uuid")]);
    assert.deepEqual(await later(), { power: "running", cores: 3, starts: starts! + 3 });
  });
}

test("proxmox: a restart that is cancelled and then killed outright is finished by the node", async (t) => {
  for (const underHa of [false, true]) {
    const { site, program, declare, facts } = await on(t, SIMULATORS.proxmox);
    await declare({ source: site.template, cores: 1 }).up();
    const vm = site.sim.vm("web");
    vm.setGuest({ shutdownTime: 12 * SECOND });
    if (underHa) vm.manageWithHa();
    const cancel = async () => {
      program.current.cancel();
      await site.clock.sleep(5 * SECOND);
      assert.equal(vm.starts, 1);
      program.current.kill();
    };
    site.strike({ ...SHUTDOWN, after: () => void cancel() });
    assert.ok((await program.edit("web", { cores: 2 }).up({ expectFailure: true })).killed);
    for (let waited = 0; waited < MINUTE; waited += 5 * SECOND) await site.clock.sleep(5 * SECOND);
    assert.deepEqual([vm.power, vm.running?.cores, vm.starts], ["running", "2", 2]);
    await program.up();
    assert.equal((await facts()).starts, 2);
  }
});

test("proxmox: a backup that locks the VM for twenty minutes while it is off is waited for", async (t) => {
  const { site, program, declare } = await on(t, SIMULATORS.proxmox);
  await declare({ source: site.template, cores: 1 }).up();
  const vm = site.sim.vm("web");
  const until = site.clock.now() + 20 * MINUTE;
  site.strike({ label: ({ label }) => label.endsWith("status/start"), nth: 1, before: () => vm.lock() });
  site.strike({ label: () => site.clock.now() > until, nth: 1, before: () => vm.unlock() });
  await program.edit("web", { cores: 2 }).up();
  assert.deepEqual([vm.running?.cores, site.clock.now() > until], ["2", true]);
});

test("proxmox: a VM that could not start again is not stopped, and the preview says why", async (t) => {
  const { site, program, declare } = await on(t, SIMULATORS.proxmox);
  await declare({ source: site.template, cores: 1 }).up();
  const { sim } = site;
  const vm = sim.vm("web");
  program.edit("web", { cores: 2 });
  async function assertRefused(why: RegExp) {
    assert.match(await program.refusal(), why);
    assert.match((await program.up({ expectFailure: true })).error, why);
    assert.equal(vm.stops, 0);
  }

  vm.edit({ ide3: "local:iso/tools.iso,media=cdrom" });
  await assertRefused(/could not start again, so it is not stopped: local:iso\/tools.iso is missing/);
  vm.edit({ ide3: "none,media=cdrom", machine: "pc-q35-99.0" });
  await assertRefused(/not stopped: pve1 runs machine versions up to/);
  vm.edit({ machine: "q35" });
  await program.up();
  assert.equal(vm.running?.cores, "2");
});

test("proxmox: a machine version that the node turns out to lack goes back to exactly q35", async (t) => {
  const { site, program, declare } = await on(t, SIMULATORS.proxmox);
  await declare({ source: site.template, proxmox: { machine: "q35" } }).up();
  const vm = site.sim.vm("web");
  site.sim.failStarts({ when: (config: any) => JSON.stringify(config).includes("pc-q35-7.0"), times: Infinity });
  const { error } = await program.edit("web", { proxmox: { machine: "pc-q35-7.0" } }).up({ expectFailure: true });
  assert.match(error, /running on its old settings/);
  assert.deepEqual([vm.running?.machine, vm.stored.machine], ["q35", "q35"]);
  await program.edit("web", { proxmox: { machine: "q35" } }).up();
  assert.equal(vm.starts, 2);
});

test("hypercore: no upload comes between a VM's stop and its start", async (t) => {
  const { site, program, hypervisor, declare } = await on(t, SIMULATORS.hypercore);
  await declare({ source: site.template, cores: 1 }).up();
  site.sim.vm("web").setGuest({ shutdownTime: 6 * SECOND });
  site.sim.faults.latency = ({ path }) => (path.includes("upload") ? 4 * SECOND : 0);
  // The first upload is under way before the restart, and the second wants to begin during it.
  program.image("first", { hypervisor, path: IMAGE });
  program.image("second", { hypervisor, path: OTHER_IMAGE, name: program.handle("first").get("name") });
  await program.edit("web", { cores: 2 }).up();

  const calls = site.sim.requests.flatMap(
    ({ path, params }) => /upload|SHUTDOWN|START/.exec(path + JSON.stringify(params))?.[0] ?? [],
  );
  assert.match(calls.join(" "), /^START (upload )*(SHUTDOWN )+START( upload)*$/);
  assert.equal(calls.filter((call) => call === "upload").length, 2);
});

test("a group's member that is gone, or on a site that is passed over, counts as down", async (t) => {
  const here = await on(t, SIMULATORS.hypercore);
  const { site } = here;
  const there = await on(t, () => hypercoreSite("strict", site.clock));
  const program = new Program({ clock: site.clock });
  const member = { source: site.template, cores: 1, waitFor: { ip: true }, restartGroup: { name: "web" } };
  program.vm("near", { ...member, hypervisor: here.hypervisor });
  program.vm("gone", { ...member, hypervisor: here.hypervisor });
  await program.up();

  await site.byHand.delete("gone");
  await program.edit("near", { cores: 2 }).up();
  const [stop, boot] = [
    site.sim.vm("near").history.find(({ event }) => event === "stop"),
    site.sim.vm("gone").history[0],
  ];
  assert.ok(stop!.at >= boot.at);

  program.vm("far", {
    ...member,
    waitFor: undefined,
    restartGroup: { name: "web", healthy: "true" },
    hypervisor: { ...there.hypervisor, onUnreachable: "skip" },
  });
  await program.up();
  await there.site.sim.down();
  const { error } = await program.edit("near", { cores: 3 }).up({ expectFailure: true });
  assert.match(error, /held back.*"far" is gone or out of reach/);
  assert.equal(site.sim.vm("near").boots, 2);
});
