// libvirtd can take a VM's new QEMU for the old one, and kill it. See provider/drivers/libvirt/restart.ts.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { libvirt } from "../../provider";
import { eventually, lab, recordLifecycle, virsh } from "../lab/libvirt";
import { startProxy } from "../sites/libvirt-proxy";
import { VirtualClock } from "../support/clock";
import { needs } from "../support/needs";
import { idleVm, stateOf } from "./setting";

const lib = needs("libvirt");
const [PM_CONTROL, POWER_OFF] = ["0x604", "0x2000"];
const qemuOf = (name: string) => Number(readFileSync(path.join(lab.dir, `run/qemu/${name}.pid`), "utf8"));
const coresOf = (name: string) => virsh("vcpucount", name, "--live", "--active");

test("VMs that power off at the same moment are each started once, and stay up", lib, async (t) => {
  const patient = { shutdown: undefined };
  const { program, basics } = await idleVm(t, patient);
  const names = ["web", "two", "three", "four"];
  for (const name of names.slice(1)) program.vm(name, { ...basics, ...patient });
  await program.up();
  const lifecycles = names.map((name) => recordLifecycle(name));

  // These guests never boot, so the test writes to the ACPI port for them, once their firmware has set it up.
  // A signal to QEMU is no stand-in: QEMU then exits at once, and if a command of libvirt's is under way, libvirt loses
  // the SHUTDOWN event and logs a crash. After a guest's power-off, QEMU waits for libvirt to end it.
  const monitor = (name: string, command: string) => `qemu-monitor-command ${name} --hmp '${command}'`;
  for (const name of names)
    await eventually(async () => assert.doesNotMatch(await virsh(monitor(name, `i /h ${PM_CONTROL}`)), /ffff$/));
  // libvirt may end QEMU before it has answered, so the lifecycle below is what shows that this worked.
  const commands = names.map((name) => monitor(name, `o /h ${PM_CONTROL} ${POWER_OFF}`));
  const powerOff = [() => void Promise.allSettled(commands.map((command) => virsh(command)))];
  const asked = new Set();
  program.options.wrap = (driver) => {
    const requestShutdown: typeof driver.vms.requestShutdown = async (vm, timeout) => {
      await driver.vms.requestShutdown(vm, timeout);
      if (asked.add(vm.uuid).size === names.length) powerOff.pop()?.();
    };
    return { ...driver, vms: { ...driver.vms, requestShutdown } };
  };
  for (const name of names) program.edit(name, { cores: 2 });
  await program.up();

  for (const lifecycle of lifecycles) assert.deepEqual(lifecycle.events(), ["shutdown", "started"]);
  for (const name of names) assert.equal(await coresOf(name), "2");
  for (const name of names) program.edit(name, { shutdown: basics.shutdown });
  await program.up();
});

test("a start that libvirt itself cut short is made again, and not rolled back", lib, async (t) => {
  const socket = path.join(lab.dir, "restarting");
  const proxy = await startProxy(socket, new VirtualClock());
  const { program } = await idleVm(t, { hypervisor: libvirt({ uri: `qemu:///system?socket=${socket}` }) });
  t.after(proxy.close);
  await program.up();

  const struck = proxy.strike({ label: "start", nth: 1, blow: "refuse" });
  const crashes = [
    async () => {
      await virsh("start", "web");
      process.kill(qemuOf("web"), "SIGKILL");
      await eventually(async () => assert.equal(await stateOf(), "shut off"));
    },
  ];
  program.options.wrap = (driver) => {
    const start: typeof driver.vms.start = async (...args) => (await crashes.pop()?.(), driver.vms.start(...args));
    return { ...driver, vms: { ...driver.vms, start } };
  };
  await program.edit("web", { cores: 2 }).up();
  assert.ok(struck());
  assert.equal(await coresOf("web"), "2");
});
