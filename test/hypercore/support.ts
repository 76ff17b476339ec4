import assert from "node:assert/strict";
import { describe, test, type TestContext } from "node:test";
import { hypercore } from "../../provider";
import { type HypercoreOptions, type HypercoreSimulator, startHypercore } from "../../provider/testing";
import { VirtualClock } from "../support/clock";
import { schemaProblems } from "../support/hypercore-schema";
import { needs } from "../support/needs";
import { Program } from "../support/program";

// `setUp` does the checking. This puts a line among the skipped tests of each file for which it can't.
if (needs("shared").skip) test("requests and replies match the vendor's API document", needs("shared"));

export const MiB = 1024 ** 2;
export const GiB = 1024 ** 3;

export const CLONE = { method: "POST", path: "/VirDomain/*/clone" };

export function action(type: string) {
  return { path: "/VirDomain/action", when: ({ params }: any) => params.body[0].actionType === type };
}

export function connectionTo({ url, username, password, fingerprint }: HypercoreSimulator, args = {}) {
  return hypercore({ url, username, password, tls: { fingerprint }, ...args });
}

/** A cluster and a program on one virtual clock. At the end, all that passed between them is held to the vendor's schema. */
export async function setUp(t: TestContext, options: HypercoreOptions = {}) {
  const clock = new VirtualClock(1000);
  const sim = await startHypercore({ clock, ...options });
  t.after(async () => {
    await sim.close();
    if (!needs("shared").skip) assert.deepEqual([...new Set(sim.requests.flatMap(schemaProblems))], []);
  });
  const program = new Program({ clock });
  const hypervisor = connectionTo(sim);

  /** Declares a clone of the simulator's template. */
  const declare = (name: string, args = {}) => program.vm(name, { hypervisor, source: sim.template, ...args });
  /** Brings up a clone called "web", and gives the simulator's view of it. */
  const web = async (args = {}) => {
    declare("web", args);
    await program.up();
    return sim.vm("web");
  };
  /** Edits "web", runs `up`, and checks that nothing is left to do. Gives the preview's forecast. */
  const change = async (args: object) => {
    const { messages } = await program.edit("web", args).preview();
    await program.up();
    await program.assertSettled();
    return messages;
  };
  const writes = () => sim.requests.filter(({ method, path }) => method !== "GET" && !/log(in|out)$/.test(path));
  return { sim, clock, program, hypervisor, declare, web, change, writes };
}

export type Scene = Awaited<ReturnType<typeof setUp>>;

/** One test for each answer to what the vendor's sources leave open. */
export function onBoth(
  name: string,
  body: (scene: Scene, t: TestContext) => Promise<void>,
  options: HypercoreOptions = {},
) {
  describe(name, () => {
    for (const preset of ["lenient", "strict"] as const) {
      test(preset, async (t) => body(await setUp(t, { preset, ...options }), t));
    }
  });
}
