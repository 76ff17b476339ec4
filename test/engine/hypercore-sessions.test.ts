import assert from "node:assert/strict";
import { test } from "node:test";
import { hypercore } from "../../provider";
import { startHypercore } from "../../provider/testing";
import { needs } from "../support/needs";
import { declaredStack } from "./declared";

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
