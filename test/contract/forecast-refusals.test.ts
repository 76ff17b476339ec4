// Each driver's own tests have the missing sources, storages, networks and nodes, and the read-only logins.
import assert from "node:assert/strict";
import { test } from "node:test";
import { hypercoreSite } from "../sites/hypercore";
import { libvirtSite } from "../sites/libvirt";
import { proxmoxSite } from "../sites/proxmox";
import { needs } from "../support/needs";
import { writesOn } from "./forecast-trial";
import { declareWeb, factsOf } from "./setting";

const SITES = { proxmox: () => proxmoxSite("9.2"), hypercore: () => hypercoreSite("strict"), libvirt: libvirtSite };

for (const [platform, open] of Object.entries(SITES)) {
  test(
    `${platform}: previews that refuse, and previews from state`,
    platform === "libvirt" ? needs("libvirt") : {},
    async (t) => {
      const site = await open();
      t.after(() => site.close());
      await site.byHand.make("old");

      await t.test("a taken name is refused, though the image doesn't exist yet", async () => {
        assert.match(await declareWeb(site, {}, {}, "old").program.refusal(), /"old".*adopt/);
        assert.deepEqual(writesOn(site), []);
      });

      const { program, source } = declareWeb(site);
      await t.test("what doesn't exist yet is no false alarm", async () => {
        const args = { hypervisor: site.hypervisor, source, cores: 1, memory: "128MiB", ...site.args.vm };
        const vm = program.vm("spare", { ...args, power: "unmanaged", description: program.handle("web").get("uuid") });
        program.power("power", { hypervisor: site.hypervisor, vm });
        const { changes, messages } = await program.preview();
        assert.deepEqual([changes.length, messages, writesOn(site)], [4, "", []]);
      });

      await program.remove("power").remove("spare").up();
      await t.test("a rename to a taken name is refused", async () => {
        assert.match(await program.edit("web", { name: "old" }).refusal(), /name: .*"old"/);
      });

      await t.test("offline, a preview forecasts the same with no call, and an update is refused", async () => {
        const online = await program.edit("web", { name: "web", cores: 2, description: "new" }).preview();
        const [env, calls] = [{ STEADYVM_OFFLINE: "1" }, site.calls().length];
        const { said } = await program.preview({ env });
        assert.match(online.messages, /^will restart: cores 1 -> 2/);
        assert.deepEqual(
          said.filter((line) => !line.startsWith("offline:")),
          online.said,
        );
        assert.match((await program.up({ env, expectFailure: true })).error, /for previews only/);
        assert.deepEqual([site.calls().length, (await factsOf(site)).cores], [calls, 1]);
      });
    },
  );
}

test("proxmox: a login that may write is told in preview of a privilege that it lacks", async (t) => {
  const site = await proxmoxSite("9.2");
  t.after(() => site.close());
  const { sim } = site;
  const { program } = declareWeb(site);
  await program.up();
  const all = Object.keys((await sim.api("GET", "/access/roles/Administrator")) as object);
  sim.addRole(
    "Most",
    all.filter((name) => !["VM.Config.CPU", "VM.PowerMgmt", "VM.Allocate"].includes(name)),
  );
  sim.addUser("most@pve", "password");
  sim.grant("most@pve", "/", "Most");
  const hypervisor = { ...site.hypervisor, username: "most@pve", password: "password" };

  await program.edit("web", { hypervisor, tags: ["allowed"] }).up();
  assert.match(await program.edit("web", { cores: 2 }).refusal(), /cores: takes VM.Config.CPU[^]*takes VM.PowerMgmt/);
  program.edit("web", { cores: 1 }).vm("new", { hypervisor, source: sim.template });
  assert.match(await program.refusal(), /takes VM.Allocate/);
});
