// Cases that a seeded share would seldom draw, each of which turns on a race.
import assert from "node:assert/strict";
import { test } from "node:test";
import { hypercoreSite } from "../sites/hypercore";
import { proxmoxSite } from "../sites/proxmox";
import { Program } from "../support/program";
import { recordBaseline, runCase, upWithFault } from "./case";
import { withSite } from "./plan";

const proxmox = () => proxmoxSite("9.2");
const hypercore = () => hypercoreSite("strict");
const [NODE, VM] = ["/api2/json/nodes/pve1", "/rest/v1/VirDomain/UUID"];

const RACES = [
  [proxmox, "several changes", `GET ${NODE}/tasks/UPID/status`, 1, "refuse", "kept"],
  [proxmox, "reimage", `POST ${NODE}/qemu/N/clone`, 1, "someone: delete", "kept"],
  [hypercore, "create", `PATCH ${VM}`, 1, "someone: start", "kept"],
  [hypercore, "adopt", `PATCH ${VM}`, 1, "die after", "kept"],
  [hypercore, "delete", `PATCH ${VM}`, 1, "die after", "reverted"],
  [hypercore, "delete", `DELETE ${VM}`, 1, "die after", "reverted"],
  [hypercore, "token rotation", "GET /rest/v1/Role", 6, "die before", "reverted"],
] as const;

for (const [open, operation, label, nth, fault, afterwards] of RACES)
  test(`${operation}, with "${fault}" at ${label}, and then ${afterwards}`, async () => {
    const baseline = await withSite(open, (site) => recordBaseline(site, operation));
    const outcome = await withSite(open, (site) =>
      runCase(site, { operation, label, nth, fault, afterwards }, baseline),
    );
    assert.equal(outcome, "held");
  });

// No look shows the allocation. It holds the VM's lock, for less than a write waits for that or for more.
for (const allocate of [5000, 60_000])
  test(`a disk that a killed run was allocating for ${allocate} ms is removed, once the program is reverted`, () =>
    withSite(
      () => proxmoxSite("9.2", { timings: { allocate } }),
      async (site) => {
        const program = new Program({ clock: site.clock });
        program.vm("web", { hypervisor: site.hypervisor, source: site.template });
        await program.up();
        const before = [(await site.facts("web"))!.disks, await site.inventory()];

        program.edit("web", { disks: { data: { size: "1GiB" } } });
        const death = { label: `POST ${NODE}/qemu/N/config`, nth: 1, fault: "die after" };
        assert.ok((await upWithFault(site, program, death, "web")).struck);
        await program.edit("web", { disks: undefined }).up();
        await site.settle();
        assert.deepEqual([(await site.facts("web"))!.disks, await site.inventory()], before);
        await program.assertSettled();
      },
    ));
