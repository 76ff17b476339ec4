import { createReadStream } from "node:fs";
import { text } from "node:stream/consumers";
import { parseArgs } from "node:util";
import { messageOf } from "../../errors";
import { failureMarkdown, headline, toMarkdown } from "./markdown";
import { readPreview } from "./preview";
import { type Effect, erasesVm, summarise } from "./summary";

/** What each word of `--fail-on` catches. */
const GATES: Record<string, Effect[]> = {
  restart: ["restart", "disconnect"],
  stop: ["stop"],
  reimage: ["reimage"],
  replace: ["replace"],
  delete: ["delete", "delete disk"],
};

const HELP = `Usage: pulumi preview --json | steadyvm report [options]
       steadyvm report FILE [options]

Prints what a preview will do to VMs, as Markdown for a pull request.

  --fail-on LIST   Exit with 1 if any of these is forecast: ${Object.keys(GATES).join(",")}
  --json           Print data instead, which STEADYVM_APPROVED takes

It exits with 2 if the preview failed, is empty or cut off, lacks a forecast, or couldn't reach a hypervisor.`;

function gatesIn(lists: string[]): string[] {
  const words = lists.flatMap((list) => list.toLowerCase().split(/[\s,]+/)).filter(Boolean);
  // An unset variable in a workflow must not open the gate.
  if (lists.length > 0 && words.length === 0)
    throw new Error(`--fail-on needs some of ${Object.keys(GATES).join(", ")}.`);
  const wrong = words.find((word) => !Object.hasOwn(GATES, word));
  if (wrong)
    throw new Error(`--fail-on takes ${Object.keys(GATES).join(", ")}, and not "${wrong.replace(/\W/g, "")}".`);
  return [...new Set(words)];
}

export async function run(args: string[]): Promise<void> {
  const json = args.includes("--json");
  try {
    const options = {
      "fail-on": { type: "string", multiple: true },
      json: { type: "boolean" },
      help: { type: "boolean", short: "h" },
    } as const;
    const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
    if (values.help) return console.log(HELP);
    const gates = gatesIn(values["fail-on"] ?? []);
    const [file = "-", extra] = positionals;
    if (extra !== undefined)
      throw new Error("It reads one preview. Join the words of --fail-on with commas and no spaces.");
    if (file === "-" && process.stdin.isTTY) throw new Error("Pipe `pulumi preview --json` into it, or name a file.");

    const preview = readPreview(await text(file === "-" ? process.stdin : createReadStream(file)));
    const doomed = preview.steps.filter(erasesVm);
    // Loaded on demand: most previews delete no VM.
    const removals = doomed.length > 0 ? await (await import("./removals.js")).lookAtRemovals(doomed) : undefined;
    const summary = summarise(preview, removals);
    const failedOn = gates.filter((gate) =>
      summary.rows.some(({ effects }) => effects.some((effect) => GATES[gate]?.includes(effect))),
    );
    console.log(
      json ? JSON.stringify({ headline: headline(summary), ...summary, failedOn }, null, 2) : toMarkdown(summary),
    );

    const [unchecked] = summary.unchecked;
    if (unchecked) console.error(`steadyvm: the forecast is incomplete. ${unchecked.why}`);
    else if (failedOn.length > 0) console.error(`steadyvm: --fail-on caught: ${failedOn.join(", ")}.`);
    process.exitCode = unchecked ? 2 : Number(failedOn.length > 0);
  } catch (error) {
    // It goes to the comment too, where it replaces a forecast that no longer holds.
    console.log(json ? JSON.stringify({ error: messageOf(error) }) : failureMarkdown(messageOf(error)));
    console.error(`steadyvm: ${messageOf(error)}`);
    process.exitCode = 2;
  }
}
