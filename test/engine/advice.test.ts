// The Pulumi commands that our messages suggest, each run as suggested.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startProxmox } from "../../provider/testing";
import { needs } from "../support/needs";
import { declaredStack, urnOf } from "./declared";

/** The arguments of the command that a failure suggests. */
function suggested(text: string, urn: string) {
  const [, command] = /`pulumi ([a-z -]+) URN`/.exec(text) ?? assert.fail(text);
  return [...command.split(" "), urn, "--yes"];
}

test(
  "a member that is down is started with --target, and a VM of another cluster is forgotten",
  needs("pulumi"),
  async (t) => {
    const [sim, other] = await Promise.all([startProxmox(), startProxmox()]);
    t.after(() => Promise.all([sim.close(), other.close()]));
    const login = (to: typeof sim) => ({ PROXMOX_VE_ENDPOINT: to.url, PROXMOX_VE_API_TOKEN: to.addToken() });
    const tls = { fingerprint: [sim.fingerprint, other.fingerprint] };
    const stack = await declaredStack(t, { platform: "proxmox", tls }, { env: login(sim) });
    const member = (cores: number) => ({ source: sim.template, cores, restartGroup: { name: "all", healthy: "true" } });
    await stack.declare({ a: member(1), b: member(1) }).up();

    sim.vm("b").stop();
    stack.declare({ a: member(2), b: member(1) });
    const held = await stack.up({ args: ["--target", urnOf("a")], expectFailure: true });
    await stack.run([...suggested(held.text, urnOf("b")), "--skip-preview"]);
    assert.deepEqual([sim.vm("b").power, sim.vm("a").starts], ["running", 1]);

    const elsewhere = await stack.refresh({ env: login(other), expectFailure: true });
    await stack.run(suggested(elsewhere.text, urnOf("b")));
    assert.ok(!(await stack.exportState()).resources.some(({ urn }) => urn === urnOf("b")));
    assert.equal(sim.vm("b").power, "running");
  },
);
