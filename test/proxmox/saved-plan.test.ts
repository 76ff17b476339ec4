import assert from "node:assert/strict";
import { test } from "node:test";
import { proxmox } from "../../provider";
import { startProxmox } from "../../provider/testing";
import { declaredStack } from "../engine/declared";
import { needs } from "../support/needs";

test("a saved plan makes a VM, though its claim is new in each run", needs("pulumi"), async (t) => {
  const sim = await startProxmox();
  t.after(() => sim.close());
  const { url, username, password, ca } = sim;
  const hypervisor = proxmox({ url, username, password, tls: { ca } });
  const stack = await declaredStack(t, hypervisor, { env: { PULUMI_EXPERIMENTAL: "1" } });
  await stack.declare({ web: { name: "web", source: sim.template } }).run(["preview", "--save-plan", "plan.json"]);
  await stack.up({ args: ["--plan", "plan.json"] });
  assert.equal(sim.vm("web").power, "running");
});
