import { createInterface } from "node:readline";
import { parseArgs } from "node:util";
import { nameOf } from "../drivers/model";
import { explain } from "../log";
import { findOne } from "../operations/common";
import { planRestore } from "../operations/restore";
import { systemClock } from "../time";
import { ADDRESS_USAGE, CONNECTION_HELP, CONNECTION_OPTIONS, type Connection, withConnection } from "./connect";
import { formatTime } from "./snapshots";

const HELP = `Usage: steadyvm restore ${ADDRESS_USAGE} --vm NAME --snapshot NAME [options]

Takes a VM back to one of our snapshots. It first says what will be lost, and asks. The VM ends in the power state
that it had. If the command is cut short, run it again.

  --vm NAME            The VM's name or id on the hypervisor
  --snapshot NAME      As "steadyvm snapshots" lists it
  --yes                Don't ask
${CONNECTION_HELP}`;

const OPTIONS = {
  ...CONNECTION_OPTIONS,
  vm: { type: "string" },
  snapshot: { type: "string" },
  yes: { type: "boolean", short: "y" },
} as const;

export async function run(args: string[]): Promise<void> {
  const { values, positionals } = parseArgs({ args, options: OPTIONS, allowPositionals: true });
  if (values.help) return console.log(HELP);
  const [vm, snapshot] = [values.vm?.trim(), values.snapshot?.trim()];
  if (!vm || !snapshot) throw new Error(`It needs --vm NAME and --snapshot NAME. See "steadyvm restore --help".`);

  await withConnection("restore", positionals, values, (connection) =>
    restoreVm(connection, vm, snapshot, values.yes).catch((error: unknown) => {
      throw new Error(`Could not restore VM ${JSON.stringify(vm)}. ${explain(error)}`);
    }),
  );
}

async function restoreVm({ driver, redact }: Connection, wanted: string, name: string, yes = false): Promise<void> {
  const vm = await findOne(driver.vms, "--vm", wanted);
  const planned = await planRestore(driver, vm, name);
  const { takenAt, before } = planned.snapshot;
  const subject = `VM ${JSON.stringify(nameOf(vm))}`;
  console.log(`${subject} goes back to ${formatTime(takenAt)}, before ${before}.`);
  for (const line of [...planned.warnings, `It ends ${planned.ends}.`]) console.log(`  ${line}`);
  if (!yes && !(await isConfirmed())) {
    process.exitCode = 1;
    return console.error(`Nothing was changed. To go ahead, answer "yes" or give --yes.`);
  }

  // Its name may go back too.
  console.log(`If this is cut short, run it again with --vm ${vm.vmId}.`);
  // The VM may be off from here on, so only a kill ends us before it is back.
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => say("finishing the restore first"));
  for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});
  let last = "";
  function say(text: string): void {
    // A wait reports again and again, with only its count changed.
    const topic = text.replace(/[\d.]+/g, "");
    if (topic !== last) console.error(redact(text));
    last = topic;
  }
  const { power } = await planned.run({ clock: systemClock, reporter: { progress: say, warn: say } });
  console.log(
    `${subject} is restored, and ${power}. Revert the program too, or the next \`pulumi up\` makes the change again.`,
  );
}

/** The end of the input is a no. */
async function isConfirmed(): Promise<boolean> {
  process.stdout.write('Restore it? Type "yes": ');
  const lines = createInterface({ input: process.stdin });
  const { value = "" } = (await lines[Symbol.asyncIterator]().next()) as { value?: string };
  lines.close();
  return /^y(es)?$/i.test(value.trim());
}
