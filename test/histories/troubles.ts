// Mishaps that last, or that end a run: they are aimed at a restart, though they may hit whatever the run does.
import { type Call, OUTAGES } from "../sites/site";
import type { Program, Run } from "../support/program";
import { choose, type World } from "./world";

export const TROUBLES = ["an outage", "an outage in the rollback", "a signal"];

interface Setting {
  world: World;
  program: Program;
  vm: string;
  pick: number;
  note: (text: string) => void;
}

const isWrite = ({ writes, label }: Call) => writes && !/login|logout|ticket/.test(label);
const isPowerCall = (call: Call) => call.writes && /(start|shutdown|destroy|action)$/.test(call.label);
const SLOW_SHUTDOWN = 4000;

/** Runs `up`, and returns once the trouble has passed and every process of ours has ended. */
export async function upWithTrouble(name: string, setting: Setting): Promise<{ run: Run; struck: boolean }> {
  const { world, program, vm, pick } = setting;
  const { site } = world;
  const undo: (() => unknown)[] = [];
  let struck = false;

  /** Does something at one of the calls after the first that switches a VM, or, one time in four, at any write. */
  function during(act: () => unknown) {
    const hit = () => ((struck = true), act());
    if (pick % 4 === 0) return undo.push(site.strike({ label: isWrite, nth: 1 + ((pick >> 2) % 8), after: hit }));
    const aim = () => undo.push(site.strike({ label: () => true, nth: 1 + ((pick >> 2) % 16), before: hit }));
    return undo.push(site.strike({ label: isPowerCall, nth: 1, after: aim }));
  }

  /** From one second to ten minutes. */
  function outage(draw: number) {
    const [kind, seconds] = [choose(OUTAGES, draw >> 1), Math.round(600 ** ((draw % 11) / 10))];
    setting.note(`${kind} for ${seconds} s`);
    undo.push(site.beginOutage(kind, seconds * 1000));
    return seconds * 1000;
  }

  function die() {
    program.current.kill({ spareGuardian: true });
    // What the dead process still sends is lost.
    void site.clock.sleep(10).then(site.freeze());
    return new Promise(() => {});
  }

  function signal() {
    const ending = choose(["a signal", "a signal, and then a kill", "a kill of the provider"], pick >> 3);
    setting.note(ending);
    if (ending.includes("signal")) program.current.cancel();
    if (program.current.killed || !ending.includes("signal")) return die();
    if (ending.includes("kill")) undo.push(site.strike({ label: () => true, nth: 1 + (pick % 23), after: die }));
    return undefined;
  }

  if (name === "a signal") {
    undo.push(world.slowDown?.(vm, SLOW_SHUTDOWN) ?? (() => {}));
    during(signal);
  } else if (name === "an outage") during(() => outage(pick));
  else {
    // The second begins once the first has passed, and the start on the new settings has failed.
    during(() => {
      const end = site.clock.now() + outage(pick);
      const label = (call: Call) => site.clock.now() >= end && isPowerCall(call);
      undo.push(site.strike({ label, nth: 1, after: () => outage(pick >> 3) }));
    });
  }

  const run = await program.up({ expectFailure: "maybe" });
  if (!run.alive) run.kill({ spareGuardian: true });
  // No later strike may hit the guardian, which is a process of its own.
  if (run.killed) for (const each of undo.splice(0)) each();
  await run.guardian;
  for (const each of undo) each();
  if (name === "a signal") await site.clock.sleep(SLOW_SHUTDOWN);
  return { run, struck };
}
