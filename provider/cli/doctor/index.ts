import { readFile } from "node:fs/promises";
import { parseArgs } from "node:util";
import { z } from "zod";
import { openDriver } from "../../drivers";
import { messageOf } from "../../errors";
import { findOne } from "../../host/common";
import { scrubber } from "../../host/secrets";
import { connectionFor } from "../../spec/connection";
import { hypervisorSchema, type Platform, PLATFORMS } from "../../spec/hypervisor";
import { parseArguments } from "../../spec/parse";
import { asJson } from "../../spec/paths";
import { refuseIfAny } from "../../spec/problem";
import { systemClock } from "../../time";
import { declarationOf } from "./adopt";
import { examine } from "./checks";

const HELP = `Usage: steadyvm doctor [proxmox|libvirt|hypercore] [ADDRESS] [options]

Checks, without writing: that the hypervisor answers, its certificate or host key, the login, the version, and the
privileges that each resource needs. Then it lists the storages, networks and templates on offer.

  --fingerprint TEXT   Trust this certificate, or this SSH host key
  --ca FILE            Trust certificates that this authority signed
  --insecure           Trust any certificate
  --oidc               Log in to HyperCore through OpenID Connect
  --adopt NAME         Print the ClonedVm declaration for an existing VM instead

Credentials, and the address if you leave it out, come from the environment:
  proxmox     PROXMOX_VE_ENDPOINT, and PROXMOX_VE_API_TOKEN or PROXMOX_VE_USERNAME and PROXMOX_VE_PASSWORD
  hypercore   SC_HOST, SC_USERNAME, SC_PASSWORD
  libvirt     LIBVIRT_DEFAULT_URI, and your ssh config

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
  if (/^qemu/i.test(address ?? "")) return "libvirt";
  const prefixes = { proxmox: "PROXMOX_VE_", hypercore: "SC_", ...(!address && { libvirt: "LIBVIRT_DEFAULT_URI" }) };
  const set = Object.entries(prefixes).filter(([, prefix]) =>
    Object.keys(process.env).some((name) => name.startsWith(prefix)),
  );
  if (set.length === 1) return set[0]![0] as Platform;
  if (/:8006\b/.test(address ?? "")) return "proxmox";
  throw new Error(`Say which platform it is: ${PLATFORMS.join(", ")}. See "steadyvm doctor --help".`);
}

export async function run(args: string[]): Promise<void> {
  const { values, positionals } = parseArgs({ args, options: OPTIONS, allowPositionals: true });
  if (values.help) return console.log(HELP);
  const named = PLATFORMS.find((each) => each === positionals[0]?.toLowerCase());
  const [address, extra] = positionals.slice(named ? 1 : 0);
  if (extra !== undefined) throw new Error(`It takes a platform and one address. See "steadyvm doctor --help".`);
  const platform = named ?? platformFor(address);

  const { fingerprint, insecure, oidc } = values;
  if (platform === "libvirt" && (values.ca ?? insecure ?? oidc))
    throw new Error("--ca, --insecure and --oidc have no meaning on libvirt. Pin a host key with --fingerprint.");
  const ca = values.ca && (await readFile(values.ca, "utf8"));
  const tls = (fingerprint ?? ca ?? insecure) && { fingerprint, ca, insecure };
  const typed = asJson(
    platform === "libvirt"
      ? { uri: address, ssh: fingerprint && { hostKey: fingerprint } }
      : { url: address, tls, oidc },
  );
  const { spec, problems } = parseArguments(
    z.object({ hypervisor: hypervisorSchema }),
    { hypervisor: { platform, ...typed } },
    () => [],
  );
  refuseIfAny(problems);

  const scrub = scrubber([], [], process.env);
  const driver = await openDriver(connectionFor(spec!.hypervisor, process.env), { clock: systemClock });
  try {
    if (values.adopt !== undefined)
      return console.log(declarationOf(await findOne(driver.vms, "--adopt", values.adopt.trim()), platform, typed));
    const findings = await examine(driver);
    for (const { status, subject, text } of findings)
      console.log(scrub(`${status.padEnd(5)} ${subject.padEnd(11)} ${text}`));
    process.exitCode = Number(findings.some(({ status }) => status === "FAIL"));
  } catch (error) {
    throw Object.assign(error as Error, { message: scrub(messageOf(error)) });
  } finally {
    await driver.close();
  }
}
