import { readFile } from "node:fs/promises";
import { parseArgs } from "node:util";
import { z } from "zod";
import { PLATFORMS } from "../../drivers";
import type { VmDriver } from "../../drivers/contract";
import type { ObservedVm } from "../../drivers/model";
import type { Platform } from "../../drivers/platform";
import { messageOf } from "../../errors";
import { credentialsIn, scrubber } from "../../host/secrets";
import { withLog } from "../../log";
import { findOne } from "../../operations/common";
import { hypervisorArgument } from "../../schema/hypervisor";
import { parseArguments } from "../../schema/parse";
import { asJson } from "../../schema/paths";
import { refuseIfAny } from "../../schema/problem";
import { systemClock } from "../../time";
import { adoptionOf, programFor } from "./adopt";
import { examine, type Finding } from "./checks";

const NAMES = PLATFORMS.map(({ name }) => name);

const HELP = `Usage: steadyvm doctor [${NAMES.join("|")}] [ADDRESS] [options]

Checks, without writing: that the hypervisor answers, its certificate or host key, the login, the version, and the
privileges that each resource needs. Then it lists the storages, networks and templates on offer.

  --fingerprint TEXT   Trust this certificate, or this SSH host key
  --ca FILE            Trust certificates that this authority signed
  --insecure           Trust any certificate
  --oidc               Log in through OpenID Connect, where the platform has it
  --adopt NAMES        Print the ClonedVm declarations for existing VMs instead. Repeat it, or use commas
  --json               Print data instead

Credentials, and the address if you leave it out, come from the environment:
${PLATFORMS.map(({ name, environment }) => `  ${name.padEnd(12)}${environment.help}`).join("\n")}

It exits with 1 if a check fails.`;

const OPTIONS = {
  fingerprint: { type: "string", multiple: true },
  ca: { type: "string" },
  insecure: { type: "boolean" },
  oidc: { type: "boolean" },
  adopt: { type: "string", multiple: true },
  json: { type: "boolean" },
  help: { type: "boolean", short: "h" },
} as const;

/** The platform may be left out where the address or the environment leaves only one. */
function platformFor(address: string | undefined): Platform {
  const byAddress = PLATFORMS.find(({ ownAddress }) => ownAddress?.test(address ?? ""));
  const [byEnvironment, another] = PLATFORMS.filter(
    (platform) =>
      Object.keys(process.env).some((name) => name.startsWith(platform.environment.prefix)) &&
      platform.connection.safeParse(asJson(platform.argumentsFor({ address }))).success,
  );
  const platform = byAddress ?? (another ? undefined : byEnvironment);
  if (!platform) throw new Error(`Say which platform it is: ${NAMES.join(", ")}. See "steadyvm doctor --help".`);
  return platform;
}

export async function run(args: string[]): Promise<void> {
  const { values, positionals: words } = parseArgs({ args, options: OPTIONS, allowPositionals: true });
  if (values.help) return console.log(HELP);
  // The words after the platform and the address are further names to adopt.
  const positionals = words.slice(
    0,
    values.adopt ? 1 + Number(NAMES.includes(words[0]?.toLowerCase() ?? "")) : undefined,
  );
  const moreNames = words.slice(positionals.length);
  const named = PLATFORMS.find(({ name }) => name === positionals[0]?.toLowerCase());
  const [address, extra] = positionals.slice(named ? 1 : 0);
  if (extra !== undefined) throw new Error(`It takes a platform and one address. See "steadyvm doctor --help".`);
  const platform = named ?? platformFor(address);

  const ca = values.ca && (await readFile(values.ca, "utf8"));
  const typed = asJson(platform.argumentsFor({ ...values, address, ca }));
  const schema = z.object({ hypervisor: hypervisorArgument(PLATFORMS, "VM") });
  const { spec, problems } = parseArguments(schema, { hypervisor: { platform: platform.name, ...typed } }, () => []);
  refuseIfAny(problems);

  const redact = scrubber([], [], credentialsIn(process.env, PLATFORMS));
  const driver = await platform.open(spec!.hypervisor, { clock: systemClock, env: process.env });
  try {
    await withLog(process.env, { subject: "doctor", redact }, async () => {
      if (values.adopt === undefined) return printFindings(await examine(driver), redact, values.json);
      const vms = await findAll(driver.vms, [...values.adopt, ...moreNames]);
      const adoptions = await Promise.all(vms.map((vm) => adoptionOf(vm, driver.vms, platform)));
      console.log(values.json ? JSON.stringify({ vms: adoptions }, null, 2) : programFor(adoptions, platform, typed));
    });
  } catch (error) {
    throw Object.assign(error as Error, { message: redact(messageOf(error)) });
  } finally {
    await driver.close();
  }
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
