import assert from "node:assert/strict";
import { test } from "node:test";
import { hypercore } from "../../provider";
import type { HypercoreSimulator, LoggedRequest } from "../../provider/testing";
import { Program } from "../support/program";
import { CLONE, connectionTo, onBoth, setUp } from "./support";

const logins = (sim: HypercoreSimulator) => sim.requests.filter(({ path }) => path.endsWith("/login"));

onBoth("with sessions, a run logs in once, again when its session ends, and out", async ({ sim, program, declare }) => {
  const rule = sim.faults.expireLogin(CLONE);
  for (const name of ["a", "b"]) declare(name, { hypervisor: connectionTo(sim, { auth: "session" }) });
  await program.up();
  assert.deepEqual([rule.hits, logins(sim).length, sim.sessions()], [1, 2, []]);
  assert.deepEqual([sim.vm("a").state, sim.vm("b").state], ["RUNNING", "RUNNING"]);
});

test("by default no session is opened", async (t) => {
  const { sim, web } = await setUp(t, { preset: "strict" });
  assert.equal((await web()).state, "RUNNING");
  assert.deepEqual(logins(sim), []);
});

test("a user of the identity provider gets in with oidc, and is told of it without", async (t) => {
  const login = { username: "ops@example.com", password: "single-sign-on" };
  const { sim, program, declare, web } = await setUp(t, { users: [{ ...login, roles: ["Admin"], oidc: true }] });
  for (const name of ["a", "b"]) declare(name, { hypervisor: connectionTo(sim, login) });
  const { error } = await program.up({ expectFailure: true });
  assert.match(error, /rejected the login of "ops@example.com".*oidc: true/);
  assert.doesNotMatch(error, /single-sign-on/);
  assert.equal(sim.requests.length, 1, "a wrong password is tried once, whatever the number of resources");

  program.remove("a").remove("b");
  assert.equal((await web({ hypervisor: connectionTo(sim, { ...login, oidc: true }) })).state, "RUNNING");
});

test("the environment's login serves, and stays out of state", async (t) => {
  const { sim, clock } = await setUp(t);
  const env = { SC_HOST: `${sim.url}/rest/v1/`, SC_USERNAME: sim.username, SC_PASSWORD: sim.password };
  const program = new Program({ clock, env });
  program.vm("web", { hypervisor: hypercore({ tls: { ca: sim.ca } }), source: sim.template });
  await program.up();
  assert.equal(sim.vm("web").state, "RUNNING");
  assert.ok(!JSON.stringify([...program.state]).includes(sim.password));
});

test("a missing role is named, and costs no downtime", async (t) => {
  const login = { username: "editor", password: "edits-only" };
  const { sim, program, web } = await setUp(t, { users: [{ ...login, roles: ["Read", "VM Create/Edit"] }] });
  const vm = await web();
  const { error } = await program
    .edit("web", { hypervisor: connectionTo(sim, login), cores: 2 })
    .up({ expectFailure: true });
  assert.match(error, /won't let "editor" shut the VM down: that takes the role "VM Power Controls"/);
  assert.deepEqual([vm.state, vm.boots], ["RUNNING", 1]);
});

test("a certificate that isn't trusted gets no credentials, and its fingerprint is shown", async (t) => {
  const { sim, program, declare } = await setUp(t);
  for (const tls of [undefined, { fingerprint: "AB".repeat(32) }]) {
    declare("web", { hypervisor: connectionTo(sim, { tls }) });
    assert.ok((await program.up({ expectFailure: true })).error.includes(sim.fingerprint));
  }
  assert.deepEqual(sim.requests, []);
});

for (const symptom of ["hang", "502"] as const) {
  test(`a node that is being updated (${symptom}) is passed over, even in the middle of a restart`, async (t) => {
    const { sim, clock, program, web } = await setUp(t, { preset: "strict", nodes: 3 });
    // The virtual clock lets no deadline pass by itself while the process is busy, so each hang walks it past one.
    const outlast = async (request: LoggedRequest) => {
      await clock.sleep(1);
      for (let step = 0; step < 6 && request.fault === "hang"; step++) await clock.sleep(5000);
    };
    sim.server.onRequest = (request) => void outlast(request);
    const first = sim.updateNode(0, symptom);
    const vm = await web({ hypervisor: connectionTo(sim, { url: sim.urls }) });
    assert.ok(first.hits > 0);

    first.remove();
    const resize = { method: "PATCH", when: ({ params }: any) => params.body.numVCPU === 2 };
    const rule = sim.faults.after(resize, ({ listener }) =>
      sim.updateNode(
        sim.nodes.findIndex(({ name }) => name === listener),
        symptom,
      ),
    );
    await program.edit("web", { cores: 2 }).up();
    assert.deepEqual([rule.hits, vm.running?.numVCPU, vm.boots], [1, 2, 2]);
  });
}
