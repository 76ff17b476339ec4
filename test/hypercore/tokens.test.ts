import assert from "node:assert/strict";
import { test } from "node:test";
import type { HypercoreSimulator } from "../../provider/testing";
import { onBoth, setUp } from "./support";

const made = (sim: HypercoreSimulator) => sim.users().filter(({ username }) => username !== sim.username);
const roles = (...names: string[]) => names.map((role) => ({ role }));

onBoth("a token is a user that can log in, change roles, rotate and go", async ({ sim, program, hypervisor, web }) => {
  const permissions = roles("read", "VM Create/Edit", "VM Power Controls", "VM Delete");
  const token = program.token("ci", { hypervisor, comment: "Pipeline", permissions, rotateOn: 1 });
  const vm = await web({
    hypervisor: { ...hypervisor, username: token.get("tokenId"), password: token.get("secret") },
  });
  const first = made(sim)[0]!;
  assert.deepEqual([vm.state, first.username, first.roles.length], ["RUNNING", "ci", 4]);
  assert.equal(program.outputs("ci").token, `ci:${first.password}`);
  assert.match(first.fullName, /^Pipeline \[steadyvm:/);
  await program.assertSettled();

  await program.edit("ci", { rotateOn: 2 }).up();
  assert.deepEqual(
    made(sim).map(({ username, password }) => [username, password === first.password]),
    [["ci-2", false]],
  );
  assert.equal(vm.boots, 1);

  await program.remove("web").up();
  const { password } = made(sim)[0]!;
  await program.edit("ci", { permissions: roles("Read", "Backup"), comment: "" }).up();
  assert.deepEqual(
    made(sim).map((user) => [user.roles, user.password]),
    [[["Read", "Backup"], password]],
  );
  await program.destroy();
  assert.deepEqual([made(sim), vm.exists], [[], false]);
});

onBoth("a user whose creation went unanswered is made once, with the password that we hold", async (scene) => {
  const { sim, program, hypervisor } = scene;
  const rule = sim.faults.loseReply({ method: "POST", path: "/User" });
  program.token("ci", { hypervisor });
  await program.up();
  assert.deepEqual([rule.hits, made(sim).map(({ password }) => password)], [1, [program.outputs("ci").secret]]);
});

test("somebody's own account is never taken for a token, or deleted with one", async (t) => {
  const { sim, program, hypervisor } = await setUp(t);
  program.token("admin", { hypervisor });
  await program.up();
  sim.deleteUser("admin-2");
  sim.addUser({ username: "admin-2", password: "a person's", roles: ["Read"] });
  await program.destroy();
  assert.deepEqual(
    sim.users().map(({ password }) => password),
    [sim.password, "a person's"],
  );
});

test("a token's arguments that mean nothing there are refused", async (t) => {
  const { program, hypervisor, writes } = await setUp(t);
  const permissions = [{ role: "PVEAuditor", path: "/vms", propagate: true }];
  program.token("a:b", {
    hypervisor,
    user: "root@pam",
    expires: "2999-01-01",
    privilegeSeparation: false,
    permissions,
  });
  const { error } = await program.up({ expectFailure: true });
  const paths = ["user", "expires", "privilegeSeparation", "name", "permissions[0].path", "permissions[0].propagate"];
  for (const path of paths) assert.ok(error.includes(`${path}: `), path);
  assert.match(error, /role: is not one of the cluster's roles: "Admin", "Read"/);
  assert.deepEqual(writes(), []);
});
