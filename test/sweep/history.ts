// Random histories. fast-check shrinks one that fails to its fewest and simplest events.
import assert from "node:assert/strict";
import fc from "fast-check";
import { declareWeb, factsOf } from "../contract/setting";
import { MIB, OTHER_IMAGE, type Site } from "../sites/site";
import { FAULTS, upWithFault } from "./case";

const edit = fc.record(
  {
    cores: fc.integer({ min: 1, max: 4 }),
    memory: fc.constantFrom("128MiB", "192MiB", "9000GiB"),
    power: fc.constantFrom("running", "stopped"),
    description: fc.constantFrom("", "edited"),
    source: fc.constantFrom("base", "next"),
    restart: fc.constantFrom("allow", "defer"),
  },
  { requiredKeys: [] },
);

const event = fc.record({
  edit,
  byHand: fc.constantFrom(undefined, "stop", "start", "edit"),
  fault: fc.option(
    fc.record({
      name: fc.constantFrom(...FAULTS.filter((fault) => fault !== "someone: delete")),
      call: fc.nat(200),
      nth: fc.integer({ min: 1, max: 3 }),
    }),
    { nil: undefined },
  ),
});

export const histories = fc.array(event, { minLength: 1, maxLength: 5 });
type History = typeof histories extends fc.Arbitrary<infer Events> ? Events : never;

export async function liveThrough(site: Site, history: History) {
  const { program } = declareWeb(site);
  program.image("next", { hypervisor: site.hypervisor, path: OTHER_IMAGE, ...site.args.image });
  await program.up();
  const [first, inventory] = [await factsOf(site), await site.inventory()];
  // One restart shows which calls there are to strike.
  const from = site.calls().length;
  await program.edit("web", { cores: 2 }).up();
  const labels = [
    ...new Set(
      site
        .calls()
        .slice(from)
        .map(({ label }) => label),
    ),
  ].sort();

  for (const {
    edit: { source, ...settings },
    byHand,
    fault,
  } of history) {
    if (byHand) await site.byHand[byHand as "stop"]("web");
    const before = await factsOf(site);
    program.edit("web", { ...settings, ...(source && { source: program.handle(source) }) });
    const strike = fault && { label: labels[fault.call % labels.length], nth: fault.nth, fault: fault.name };
    const run = strike
      ? (await upWithFault(site, program, strike, "web")).run
      : await program.up({ expectFailure: "maybe" });
    await site.settle();

    const [after, { power = "running", cores, restart }] = [await factsOf(site), program.declared.get("web")!.args];
    assert.deepEqual(
      [after.id, after.macs, after.disks.some(({ id }) => id === first.disks[1].id)],
      [first.id, first.macs, true],
    );
    if (run.killed || fault?.name.startsWith("someone")) continue;
    if (before.power === "running" && power === "running") assert.equal(after.power, "running", run.error);
    if (before.power === "stopped" && power === "stopped") assert.equal(after.starts, before.starts);
    if (run.errors.length === 0) assert.equal(after.power, power);
    if (run.errors.length === 0 && restart !== "defer") assert.equal(after.cores, cores);
  }

  await program.edit("web", { cores: 2, memory: "160MiB", power: "running", restart: "allow" }).up();
  await program.assertSettled();
  const last = await factsOf(site);
  assert.deepEqual([last.power, last.cores, last.memory, last.disks[1]], ["running", 2, 160 * MIB, first.disks[1]]);
  assert.deepEqual(await site.inventory(), inventory);
}
