import assert from "node:assert/strict";
import { test } from "node:test";
import { declareWeb, factsOf } from "../contract/setting";
import { startProxmox } from "../../provider/testing";
import { proxmoxSite } from "../sites/proxmox";
import { Program } from "../support/program";

test("state from a newer release is refused, with nothing touched", async (t) => {
  const site = await proxmoxSite("9.2");
  t.after(() => site.close());
  const { program } = declareWeb(site);
  await program.up();
  program.outputs("web").format = 2;
  const [before, failing] = [await factsOf(site), { expectFailure: true }];
  for (const command of [
    () => program.edit("web", { cores: 2 }).up(failing),
    () => program.refresh(failing),
    () => program.destroy(failing),
  ]) {
    assert.match((await command()).error, /Its state is in format 2.*Upgrade pulumi-steadyvm/);
  }
  assert.deepEqual(await factsOf(site), before);
});

test("a record from a newer release is refused, and one that was wiped is restored", async (t) => {
  const sim = await startProxmox();
  t.after(() => sim.close());
  const program = new Program();
  program.vm("web", {
    hypervisor: { platform: "proxmox", url: sim.url, token: sim.addToken(), tls: { ca: sim.ca } },
    source: "template",
  });
  await program.up();
  const vm = sim.vm("web");
  vm.edit({ description: vm.config.description!.replace("steadyvm:1.", "steadyvm:2.") });
  assert.match(await program.refusal(), /written by a newer pulumi-steadyvm/);

  vm.edit({ description: "mine" });
  await program.up();
  assert.match(vm.config.description!, /^mine\s+<!-- steadyvm:1\./);
  await program.destroy();
  assert.deepEqual([vm.exists, vm.starts], [false, 1]);
});
