// How a command reaches a hypervisor: an address, a few flags, and credentials from the environment.
import { readFile } from "node:fs/promises";
import { z } from "zod";
import { PLATFORMS } from "../drivers";
import type { Driver } from "../drivers/contract";
import type { Platform } from "../drivers/platform";
import { messageOf } from "../errors";
import { credentialsIn, scrubber } from "../host/secrets";
import { withLog } from "../log";
import { hypervisorArgument } from "../schema/hypervisor";
import { parseArguments } from "../schema/parse";
import { asJson } from "../schema/paths";
import { refuseIfAny } from "../schema/problem";
import { systemClock } from "../time";

export const PLATFORM_NAMES = PLATFORMS.map(({ name }) => name);
export const ADDRESS_USAGE = `[${PLATFORM_NAMES.join("|")}] [ADDRESS]`;

export const CONNECTION_OPTIONS = {
  fingerprint: { type: "string", multiple: true },
  ca: { type: "string" },
  insecure: { type: "boolean" },
  oidc: { type: "boolean" },
  help: { type: "boolean", short: "h" },
} as const;

export const CONNECTION_HELP = `  --fingerprint TEXT   Trust this certificate, or this SSH host key
  --ca FILE            Trust certificates that this authority signed
  --insecure           Trust any certificate
  --oidc               Log in through OpenID Connect, where the platform has it

Credentials, and the address if you leave it out, come from the environment:
${PLATFORMS.map(({ name, environment }) => `  ${name.padEnd(12)}${environment.help}`).join("\n")}`;

interface Flags {
  fingerprint?: string[];
  ca?: string;
  insecure?: boolean;
  oidc?: boolean;
}

export interface Connection {
  driver: Driver;
  platform: Platform;
  /** The `hypervisor` argument that a program would give. */
  typed: object;
  redact: (text: string) => string;
}

/** The platform may be left out where the address or the environment leaves only one. */
function platformFor(command: string, address: string | undefined): Platform {
  const byAddress = PLATFORMS.find(({ ownAddress }) => ownAddress?.test(address ?? ""));
  const [byEnvironment, another] = PLATFORMS.filter(
    (platform) =>
      Object.keys(process.env).some((name) => name.startsWith(platform.environment.prefix)) &&
      platform.connection.safeParse(asJson(platform.argumentsFor({ address }))).success,
  );
  const platform = byAddress ?? (another ? undefined : byEnvironment);
  if (!platform)
    throw new Error(`Say which platform it is: ${PLATFORM_NAMES.join(", ")}. See "steadyvm ${command} --help".`);
  return platform;
}

/** `typed` is a `hypervisor` argument, its platform included. */
export function openDriver(typed: unknown): Promise<Driver> {
  const schema = z.object({ hypervisor: hypervisorArgument(PLATFORMS, "VM") });
  const { spec, problems } = parseArguments(schema, { hypervisor: typed }, () => []);
  refuseIfAny(problems);
  const platform = PLATFORMS.find(({ name }) => name === spec!.hypervisor.platform)!;
  return platform.open(spec!.hypervisor, { clock: systemClock, env: process.env });
}

/** Lends a connection to `work`. No failure shows a secret. */
export async function withConnection(
  command: string,
  positionals: string[],
  flags: Flags,
  work: (connection: Connection) => Promise<void>,
): Promise<void> {
  const named = PLATFORMS.find(({ name }) => name === positionals[0]?.toLowerCase());
  const [address, extra] = positionals.slice(named ? 1 : 0);
  if (extra !== undefined) throw new Error(`It takes a platform and one address. See "steadyvm ${command} --help".`);
  const platform = named ?? platformFor(command, address);

  const ca = flags.ca && (await readFile(flags.ca, "utf8"));
  const typed = asJson(platform.argumentsFor({ ...flags, address, ca }));
  const redact = scrubber([], [], credentialsIn(process.env, PLATFORMS));
  const driver = await openDriver({ platform: platform.name, ...typed });
  try {
    await withLog(process.env, { subject: command, redact }, () => work({ driver, platform, typed, redact }));
  } catch (error) {
    throw Object.assign(error as Error, { message: redact(messageOf(error)) });
  } finally {
    await driver.close();
  }
}
