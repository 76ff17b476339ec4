import assert from "node:assert/strict";
import { test } from "node:test";
import { hypercore } from "../../provider";
import { startHypercore } from "../../provider/testing";
import { needs } from "../support/needs";
import { declaredStack, urnOf } from "./declared";

test("three runs on HyperCore leave no session open, for a user who may have one", needs("pulumi"), async (t) => {
  const login = { username: "deploy", password: "one-session-only" };
  const sim = await startHypercore({ preset: "strict", users: [{ ...login, roles: ["Admin"], sessionLimit: 1 }] });
  t.after(() => sim.close());
  const stack = await declaredStack(t, { ...hypercore({ url: sim.url, ...login, tls: { ca: sim.ca } }) });

  for (const description of ["first", "second", "third"]) {
    await stack.declare({ web: { name: "web", source: sim.template, description } }).up();
    assert.match(sim.vm("web").stored.description, new RegExp(`^${description}`));
    assert.deepEqual(sim.sessions(), []);
  }
});

test("the command that is advised for new cloud-init data on HyperCore delivers it", needs("pulumi"), async (t) => {
  const sim = await startHypercore();
  t.after(() => sim.close());
  const { url, username, password, ca } = sim;
  const stack = await declaredStack(t, hypercore({ url, username, password, tls: { ca } }));
  const declare = (user: string) =>
    stack.declare({ web: { name: "web", source: sim.template, cloudInit: { user, onChange: "reimage" } } });
  await declare("first").up();

  assert.match((await declare("second").up({ expectFailure: true })).text, /`pulumi up --replace URN`/);
  await stack.up({ args: ["--replace", urnOf("web")] });
  assert.deepEqual(
    sim.vms().map(({ name }) => name),
    ["template", "web"],
  );
  assert.match(sim.vm("web").cloudInit!.userData, /name: second/);
  assert.equal(sim.vm("web").state, "RUNNING");
});
