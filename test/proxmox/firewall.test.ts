// What is in force while a VM's firewall rules change, and after a change that fails or is killed.
import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually } from "../support/eventually";
import { setUp } from "./setup";

const accept = (port: number | string, more = {}) => ({ action: "ACCEPT", protocol: "tcp", port, ...more });
const drop = (port: number) => accept(port, { action: "DROP" });

function inForce({ firewall }: { firewall: { rules: Record<string, string>[] } }) {
  return firewall.rules.filter(({ enable }) => enable === "1").map(({ action, dport = "" }) => action + dport);
}

test("while firewall rules change, each port is treated as the old or the new list would treat it", async (t) => {
  const { sim, program, deploy } = await setUp(t, { virtual: true });
  const vm = await deploy({ proxmox: { firewall: { rules: [drop(23), accept(22), drop(25), accept("1:1024")] } } });
  const seen = new Set<string>();
  sim.faults.after({ path: /firewall/, times: Infinity }, () => {
    const verdict = (port: number) => inForce(vm).find((rule) => rule.endsWith(String(port)) || rule.includes(":"));
    seen.add([22, 23, 25].map(verdict).join());
  });
  const rules = [accept(80), drop(25), drop(23), accept(22), accept("1:1024")];
  await program.edit("web", { proxmox: { firewall: { rules } } }).up();
  assert.deepEqual([...seen], ["ACCEPT22,DROP23,DROP25"]);
  assert.deepEqual(inForce(vm), ["ACCEPT80", "DROP25", "DROP23", "ACCEPT22", "ACCEPT1:1024"]);
});

test("a firewall rule that Proxmox refuses leaves the old ones in force, also where nothing is rolled back", async (t) => {
  const { program, deploy } = await setUp(t, { virtual: true });
  const vm = await deploy({ power: "stopped", proxmox: { firewall: { rules: [drop(23), drop(25)] } } });
  const declare = (...rules: object[]) => program.edit("web", { proxmox: { firewall: { rules } } });
  await declare(accept(80), { action: "DROP", macro: "SHH" }).up({ expectFailure: true });
  assert.deepEqual(inForce(vm), ["DROP23", "DROP25"]);
  await declare(drop(23), drop(25)).up();
  assert.equal(vm.firewall.rules.length, 2);

  assert.match(await declare(accept(0)).refusal(), /port: must be ports from 1/);
  assert.match(await declare(accept("90:80")).refusal(), /port: must be ports from 1/);
  assert.match(await declare(accept(22, { source: "192.0.2.300" })).refusal(), /source: must be addresses/);
  assert.match(await declare(accept(22, { source: "192.0.2.1", destination: "::1" })).refusal(), /mixes IPv4/);
  await declare(accept("0:1023", { source: "192.0.2.1-192.0.2.9" }), accept("ssh", { source: "+dc/admins" })).preview();
});

test("a run that is killed as it adds a rule doesn't leave ours ahead of someone else's", async (t) => {
  const { sim, program, deploy } = await setUp(t, { virtual: true });
  const vm = await deploy();
  vm.addFirewallRule({ type: "in", action: "DROP", source: "198.51.100.7", enable: 1 });
  const adding = { method: "POST", path: "/firewall/rules" };
  sim.faults.hang(adding, { afterEffect: true });
  sim.faults.before(adding, () => program.current.kill());
  await program.edit("web", { proxmox: { firewall: { rules: [accept(22)] } } }).up({ expectFailure: true });
  await eventually(() => assert.equal(vm.firewall.rules.length, 2));
  await program.up();
  assert.deepEqual([inForce(vm), vm.firewall.rules.length], [["DROP", "ACCEPT22"], 2]);
});
