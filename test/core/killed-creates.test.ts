// A run is killed before Pulumi has stored what it made.
import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { type Call, IMAGE, type Site } from "../sites/site";
import { Program } from "../support/program";
import { upWithFault } from "../sweep/case";
import { on, SIMULATORS } from "./setting";

const isWrite = ({ writes, label }: Call) => writes && !/login|logout|ticket/.test(label);

const KINDS = {
  vm: (site: Site) => ({ source: site.template, cores: 1 }),
  image: (site: Site) => ({ path: IMAGE, ...site.args.image }),
  token: (site: Site) => site.args.token,
};

for (const [platform, open] of Object.entries(SIMULATORS)) {
  /** Declares "web" and kills its creation, some writes before the last. `whole` is what one that lives leaves. */
  async function killed(t: TestContext, kind: keyof typeof KINDS, writesLeft: number) {
    const { site, program, hypervisor } = await on<Site>(t, open);
    const declare = (on: Program, args = {}, name = "web", options = {}) => {
      on.declared.clear();
      on[kind](name, { hypervisor, ...KINDS[kind](site), ...args }, options);
      return on;
    };
    const empty = await site.inventory();
    await declare(program).up();
    const [whole, writes] = [await site.inventory(), site.calls().filter(isWrite).length];
    await program.destroy();

    const fault = { label: isWrite, nth: writes - writesLeft, fault: "die after" };
    assert.ok((await upWithFault(site, declare(program), fault, "web")).run.killed);
    await site.settle();
    async function assertOnlyOne() {
      await program.up();
      assert.deepEqual(await site.inventory(), whole);
      await program.assertSettled();
    }
    return { site, program, declare, empty, assertOnlyOne };
  }

  for (const kind of ["vm", "image", "token"] as const) {
    test(`${platform}: after a death that follows the last write, the next up takes back its ${kind}`, async (t) => {
      const { site, program, empty, assertOnlyOne } = await killed(t, kind, 0);
      const before = await site.facts("web");
      await assertOnlyOne();
      assert.deepEqual(await site.facts("web"), before);
      await program.destroy();
      assert.deepEqual(await site.inventory(), empty);
    });

    test(`${platform}: a killed creation is found though the ${kind}'s name has changed`, async (t) => {
      const { program, declare, assertOnlyOne } = await killed(t, kind, 1);
      declare(program, { name: "front" });
      await assertOnlyOne();
    });
  }

  test(`${platform}: a killed creation is found through an alias`, async (t) => {
    const { site, program, declare, assertOnlyOne } = await killed(t, "vm", 1);
    const { id } = (await site.facts("web"))!;
    declare(program, {}, "front", { aliases: ["web"] });
    await assertOnlyOne();
    assert.equal((await site.facts("front"))?.id, id);
  });

  test(`${platform}: a VM that is taken back may be in service, so its restart is forecast`, async (t) => {
    const { program } = await killed(t, "vm", 0);
    assert.match((await program.edit("web", { cores: 2 }).preview()).messages, /will restart: cores 1 -> 2/);
  });

  test(`${platform}: the same stack name in another backend takes nothing, and its error has the line to paste`, async (t) => {
    const { site, declare, empty } = await killed(t, "vm", 0);
    const [twin, before] = [new Program({ clock: site.clock }), await site.facts("web")];
    const { error } = await declare(twin).up({ expectFailure: true });
    assert.deepEqual(await site.facts("web"), before);

    const [, adopt, onDelete] = /add `adopt: "(.+)", onDelete: "(.+)",` to the arguments/.exec(error)!;
    await declare(twin, { adopt, onDelete }).up();
    assert.deepEqual(await site.facts("web"), before);
    await twin.destroy();
    assert.deepEqual(await site.inventory(), empty);
  });
}
