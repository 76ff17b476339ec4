import { parseArgs } from "node:util";
import type { VmDriver } from "../../drivers/contract";
import type { ObservedVm } from "../../drivers/model";
import { findOne } from "../../operations/common";
import { ADDRESS_USAGE, CONNECTION_HELP, CONNECTION_OPTIONS, PLATFORM_NAMES, withConnection } from "../connect";
import { adoptionOf, programFor } from "./adopt";
import { examine, type Finding } from "./checks";

const HELP = `Usage: steadyvm doctor ${ADDRESS_USAGE} [options]

Checks, without writing: that the hypervisor answers, its certificate or host key, the login, the version, and the
privileges that each resource needs. Then it lists the storages, networks and templates on offer.

  --adopt NAMES        Print the ClonedVm declarations for existing VMs instead. Repeat it, or use commas
  --json               Print data instead
${CONNECTION_HELP}

It exits with 1 if a check fails.`;

const OPTIONS = {
  ...CONNECTION_OPTIONS,
  adopt: { type: "string", multiple: true },
  json: { type: "boolean" },
} as const;

export async function run(args: string[]): Promise<void> {
  const { values, positionals: words } = parseArgs({ args, options: OPTIONS, allowPositionals: true });
  if (values.help) return console.log(HELP);
  // The words after the platform and the address are further names to adopt.
  const positionals = words.slice(
    0,
    values.adopt ? 1 + Number(PLATFORM_NAMES.includes(words[0]?.toLowerCase() ?? "")) : undefined,
  );
  const moreNames = words.slice(positionals.length);

  await withConnection("doctor", positionals, values, async ({ driver, platform, typed, redact }) => {
    if (values.adopt === undefined) return printFindings(await examine(driver), redact, values.json);
    const vms = await findAll(driver.vms, [...values.adopt, ...moreNames]);
    const adoptions = await Promise.all(vms.map((vm) => adoptionOf(vm, driver.vms, platform)));
    console.log(values.json ? JSON.stringify({ vms: adoptions }, null, 2) : programFor(adoptions, platform, typed));
  });
}

/** A name may hold a comma itself, so it is split only if no VM has it. */
async function findAll(vms: VmDriver, typed: string[]): Promise<ObservedVm[]> {
  const found = new Map<string, ObservedVm>();
  for (const text of typed.map((each) => each.trim())) {
    const isList = text.includes(",") && (await vms.find(text)).length === 0;
    for (const name of isList ? text.split(/\s*,\s*/).filter(Boolean) : [text]) {
      const vm = await findOne(vms, "--adopt", name);
      found.set(vm.uuid, vm);
    }
  }
  return [...found.values()];
}

function printFindings(found: Finding[], redact: (text: string) => string, asData = false): void {
  const findings = found.map((finding) => ({ ...finding, text: redact(finding.text) }));
  const ok = findings.every(({ status }) => status !== "FAIL");
  const lines = findings.map(({ status, subject, text }) => `${status.padEnd(5)} ${subject.padEnd(11)} ${text}`);
  console.log(asData ? JSON.stringify({ ok, findings }, null, 2) : lines.join("\n"));
  process.exitCode = Number(!ok);
}
