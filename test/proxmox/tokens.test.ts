import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import type { ProxmoxOptions } from "../../provider/testing";
import { onBothVersions, setUp } from "./setup";

const AUDIT = { path: "/vms/", role: "PVEAuditor" };

async function withToken(t: TestContext, args: object, options?: ProxmoxOptions) {
  const all = await setUp(t, options);
  const { sim, program, hypervisor } = all;
  sim.addUser("ci@pve");
  sim.grant("ci@pve", "/", "Administrator");
  const handle = program.token("deploy", { hypervisor, user: "ci@pve", ...args });
  const tokens = () => sim.tokens().filter(({ tokenid }) => tokenid.startsWith("ci@pve"));
  const grants = () =>
    sim
      .acl()
      .filter(({ ugid }) => ugid.includes("!"))
      .map(({ ugid, path, roleid, propagate }) => `${ugid} ${path} ${roleid} ${propagate}`);
  return { ...all, handle, tokens, grants };
}

onBothVersions("a token changes in place and keeps its secret, and is revoked in the end", async (t, version) => {
  const { sim, program, tokens, grants } = await withToken(t, { comment: "for CI", permissions: [AUDIT] }, { version });
  await program.up();
  const { secret, privsep } = tokens()[0]!;
  assert.deepEqual([program.outputs("deploy").token, privsep], [`ci@pve!deploy=${secret}`, 1]);
  assert.deepEqual(grants(), ["ci@pve!deploy /vms PVEAuditor 1"]);

  sim.grant("ci@pve!deploy", "/pool", "PVEPoolUser");
  const permissions = [{ path: "/storage", role: "PVEDatastoreUser", propagate: false }];
  program.edit("deploy", { comment: "", expires: "2040-01-01", privilegeSeparation: false, permissions });
  assert.deepEqual((await program.up()).changes, ["update deploy"]);
  await program.refresh();
  assert.deepEqual(tokens()[0], { ...tokens()[0], secret, privsep: 0, expire: Date.parse("2040-01-01") / 1000 });
  assert.doesNotMatch(tokens()[0]!.comment!, /for CI/);
  assert.deepEqual(grants().sort(), ["ci@pve!deploy /pool PVEPoolUser 1", "ci@pve!deploy /storage PVEDatastoreUser 0"]);
  assert.equal(program.outputs("deploy").secret, secret);
  await program.assertSettled();

  await program.destroy();
  assert.deepEqual([tokens(), grants()], [[], []]);
});

test("a rotation grants the new token before it revokes the old, and a VM that uses it follows", async (t) => {
  const permissions = [{ role: "Administrator" }];
  const { sim, program, endpoint, handle, declare, tokens, grants } = await withToken(t, { permissions, rotateOn: 1 });
  declare({ hypervisor: { ...endpoint, token: handle.get("token") } });
  await program.preview();
  await program.up();
  assert.equal(sim.tasks().find(({ type }) => type === "qmclone")?.user, "ci@pve!deploy");

  let atRevocation;
  sim.faults.before({ method: "DELETE", path: "/token/deploy" }, () => (atRevocation = grants()));
  await program.edit("deploy", { rotateOn: 2 }).up();
  assert.deepEqual(atRevocation, ["ci@pve!deploy / Administrator 1", "ci@pve!deploy-2 / Administrator 1"]);
  assert.deepEqual([tokens().map(({ tokenid }) => tokenid), sim.vm("web").starts], [["ci@pve!deploy-2"], 1]);
  await program.destroy();
  assert.deepEqual([sim.vms().length, tokens()], [1, []]);
});

test("a token that was deleted or has expired shows in preview, and is repaired", async (t) => {
  const { sim, program, tokens, grants } = await withToken(t, { permissions: [AUDIT] });
  const expire = () =>
    sim.api("PUT", `/access/users/ci@pve/token/${tokens()[0]!.tokenid.split("!")[1]}`, { expire: 1 });
  await program.up();
  for (const [damage, forecast] of [
    [() => sim.deleteToken("ci@pve!deploy"), /is gone/],
    [expire, /has expired/],
  ] as const) {
    await damage();
    assert.match((await program.preview()).messages, forecast);
    await program.up();
    assert.deepEqual(
      [tokens().map(({ secret, expire: at }) => [secret, at]), grants().length],
      [[[program.outputs("deploy").secret, 0]], 1],
    );
  }
  await program.edit("deploy", { expires: "2040-01-01" }).up();
  await expire();
  assert.deepEqual((await program.up()).changes, ["update deploy"]);
  assert.equal(tokens()[0]?.expire, Date.parse("2040-01-01") / 1000);
});

test("a token whose secret was lost on the way is made again, and someone else's is left alone", async (t) => {
  const { sim, program, tokens } = await withToken(t, {});
  const theirs = sim.addToken("ci@pve!deploy");
  sim.faults.loseReply({ method: "POST", path: "/token/*" });
  await program.up();
  assert.deepEqual(
    tokens().map(({ tokenid, secret }) => `${tokenid}=${secret}`),
    [theirs, program.outputs("deploy").token],
  );
});

test("preview refuses a bad name, user or role", async (t) => {
  const { program } = await withToken(t, { name: "1x", user: "nobody@pve", permissions: [{ role: "Auditor" }] });
  assert.match(await program.refusal(), /name: must be[^]*no user nobody@pve[^]*permissions\[0\].role: is none of/);
});
