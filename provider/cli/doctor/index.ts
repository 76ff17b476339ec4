import { readFile } from "node:fs/promises";
import { parseArgs } from "node:util";
import { z } from "zod";
import { PLATFORMS } from "../../drivers";
import type { Platform } from "../../drivers/platform";
import { messageOf } from "../../errors";
import { findOne } from "../../operations/common";
import { credentialsIn, scrubber } from "../../host/secrets";
import { withLog } from "../../log";
import { hypervisorArgument } from "../../schema/hypervisor";
import { parseArguments } from "../../schema/parse";
import { asJson } from "../../schema/paths";
import { refuseIfAny } from "../../schema/problem";
import { systemClock } from "../../time";
import { declarationOf } from "./adopt";
import { examine, type Finding } from "./checks";

const NAMES = PLATFORMS.map(({ name }) => name);

const HELP = `Usage: steadyvm doctor [${NAMES.join("|")}] [ADDRESS] [options]

Checks, without writing: that the hypervisor answers, its certificate or host key, the login, the version, and the
privileges that each resource needs. Then it lists the storages, networks and templates on offer.

  --fingerprint TEXT   Trust this certificate, or this SSH host key
  --ca FILE            Trust certificates that this authority signed
  --insecure           Trust any certificate
  --oidc               Log in through OpenID Connect, where the platform has it
  --adopt NAME         Print the ClonedVm declaration for an existing VM instead

Credentials, and the address if you leave it out, come from the environment:
${PLATFORMS.map(({ name, environment }) => `  ${name.padEnd(12)}${environment.help}`).join("\n")}

It exits with 1 if a check fails.`;

const OPTIONS = {
  fingerprint: { type: "string", multiple: true },
  ca: { type: "string" },
  insecure: { type: "boolean" },
  oidc: { type: "boolean" },
  adopt: { type: "string" },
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
  const { values, positionals } = parseArgs({ args, options: OPTIONS, allowPositionals: true });
  if (values.help) return console.log(HELP);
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
      if (values.adopt === undefined) return printFindings(await examine(driver), redact);
      console.log(declarationOf(await findOne(driver.vms, "--adopt", values.adopt.trim()), platform, typed));
    });
  } catch (error) {
    throw Object.assign(error as Error, { message: redact(messageOf(error)) });
  } finally {
    await driver.close();
  }
}

function printFindings(findings: Finding[], redact: (text: string) => string): void {
  for (const { status, subject, text } of findings)
    console.log(redact(`${status.padEnd(5)} ${subject.padEnd(11)} ${text}`));
  process.exitCode = Number(findings.some(({ status }) => status === "FAIL"));
}
