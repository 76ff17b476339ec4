// A list of all VMs grows with the cluster, so asking for one for each VM would make a run quadratic.
import assert from "node:assert/strict";
import { test } from "node:test";
import { hypercoreSite } from "../sites/hypercore";
import { proxmoxSite } from "../sites/proxmox";
import { Program } from "../support/program";
import { withSite } from "../sweep/plan";

const SITES = [
  ["Proxmox", () => proxmoxSite("9.2"), "GET /api2/json/nodes/pve1/qemu"],
  ["HyperCore", () => hypercoreSite("strict"), "GET /rest/v1/VirDomain"],
] as const;

for (const [platform, open, listing] of SITES) {
  test(`a preview of many new VMs lists those on ${platform} once`, () =>
    withSite(open, async (site) => {
      const program = new Program({ clock: site.clock });
      for (let i = 0; i < 12; i++) program.vm(`vm${i}`, { hypervisor: site.hypervisor, source: site.template });
      assert.equal((await program.preview()).changes.length, 12);
      assert.equal(site.calls().filter(({ label }) => label === listing).length, 1);
    }));

  test(`a VM that another tool makes on ${platform} after the listing is found in the same run`, () =>
    withSite(open, async (site) => {
      const { hypervisor, clock, byHand } = site;
      await byHand.make("early");
      const program = new Program({ clock });
      const early = program.power("early", { hypervisor, vm: "early", state: "stopped" });
      program.power("late", { hypervisor, vm: "late", state: "stopped", restartOn: early.get("uuid") });
      site.strike({ label: listing, nth: 1, after: () => byHand.make("late") });
      await program.up();
      assert.equal((await site.facts("late"))?.power, "stopped");
    }));
}
