import { parseArgs } from "node:util";
import { nameOf } from "../drivers/model";
import { findOne } from "../operations/common";
import { listSnapshots } from "../operations/restore";
import { ADDRESS_USAGE, CONNECTION_HELP, CONNECTION_OPTIONS, withConnection } from "./connect";

const HELP = `Usage: steadyvm snapshots ${ADDRESS_USAGE} --vm NAME [options]

Lists the snapshots that we took of a VM, newest first, with the change that each came before.

  --vm NAME            The VM's name or id on the hypervisor
  --json               Print data instead
${CONNECTION_HELP}`;

const OPTIONS = { ...CONNECTION_OPTIONS, vm: { type: "string" }, json: { type: "boolean" } } as const;

/** In UTC, to the second. */
export function formatTime(milliseconds: number): string {
  return new Date(milliseconds).toISOString().replace(/\.\d+/, "");
}

export async function run(args: string[]): Promise<void> {
  const { values, positionals } = parseArgs({ args, options: OPTIONS, allowPositionals: true });
  if (values.help) return console.log(HELP);
  const wanted = values.vm?.trim();
  if (!wanted) throw new Error(`Say which VM, with --vm NAME. See "steadyvm snapshots --help".`);

  await withConnection("snapshots", positionals, values, async ({ driver }) => {
    const vm = await findOne(driver.vms, "--vm", wanted);
    const found = await listSnapshots(driver, vm);
    const rows = found.map(({ name, takenAt, before }) => ({ name, takenAt: formatTime(takenAt), before }));
    const lines = rows.map(({ name, takenAt, before }) => `${name.padEnd(13)} ${takenAt}  before ${before}`);
    const none = `VM ${JSON.stringify(nameOf(vm))} has no snapshot of ours. A ClonedVm's \`snapshot\` argument takes them.`;
    console.log(values.json ? JSON.stringify(rows, null, 2) : lines.join("\n") || none);
  });
}
