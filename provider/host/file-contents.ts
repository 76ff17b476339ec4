import { privateKey } from "../schema/keys";
import { UNKNOWN } from "../schema/parse";
import { formatPath, isPlainObject } from "../schema/paths";
import type { Problem } from "../schema/problem";
import { password, unixText } from "../schema/scalars";

type Values = Record<string, unknown>;

/**
 * Faults inside the cloud-init files and the private keys of `inputs`, for Pulumi's `check`.
 *
 * The schemas can't look for these, because they also parse what state holds: a resource that was made with a faulty
 * file could then be neither corrected nor deleted. For the same reason, a file that `earlier` had too is left alone.
 */
export async function fileProblems(inputs: Values, earlier: Values): Promise<Problem[]> {
  const known = loginsIn(earlier, []);
  const logins = loginsIn(inputs, []).filter(
    ({ key, passphrase }) => !known.some((old) => old.key === key && old.passphrase === passphrase),
  );
  const problems = await Promise.all([cloudInitProblems(inputs, earlier), ...logins.map(keyProblems)]);
  return problems.flat();
}

/** Mistakes that come from how a text got into the program. */
const SLIPS: [RegExp, string][] = [
  [/^\s*```/, "begins with a Markdown code fence: leave the fences out"],
  [/^#cloud-config\\n.*\s*$/, 'is one line with "\\n" in it: give it real line breaks'],
  [/^[\w.~\\/-]+\.(ya?ml|json|cfg)\s*$/i, "must be the text of a file, not a path to one"],
];

/** Debian's format, which Cloudbase-Init also reads. It is no YAML. */
const INTERFACES_FILE = /^\s*iface\s/m;

async function cloudInitProblems(inputs: Values, earlier: Values): Promise<Problem[]> {
  const changed = ["userData", "vendorData", "metaData", "networkConfig"].flatMap((key) => {
    const text = fileIn(inputs, key);
    return text === undefined || text === fileIn(earlier, key) ? [] : [{ key, text }];
  });
  if (changed.length === 0) return [];
  const { cloudConfigFault, yamlFault } = await import("../cloud-init/user-data.js");
  return changed.flatMap(({ key, text }) => {
    const isYaml = key === "metaData" || (key === "networkConfig" && !INTERFACES_FILE.test(text));
    const message =
      SLIPS.find(([pattern]) => pattern.test(text))?.[1] ?? (isYaml ? yamlFault(text) : cloudConfigFault(text));
    return message ? [{ path: `cloudInit.${key}`, message }] : [];
  });
}

function fileIn({ cloudInit }: Values, key: string): string | undefined {
  const text = isPlainObject(cloudInit) ? cloudInit[key] : undefined;
  return typeof text === "string" ? unixText(text) : undefined;
}

interface KeyLogin {
  path: string;
  key: string;
  passphrase?: string;
}

/** A key may be given for the guest, for the hypervisor, and for each jump host of either. */
function loginsIn(value: unknown, at: PropertyKey[]): KeyLogin[] {
  if (Array.isArray(value)) return value.flatMap((each, index) => loginsIn(each, [...at, index]));
  if (!isPlainObject(value)) return [];
  const nested = Object.entries(value).flatMap(([name, each]) => loginsIn(each, [...at, name]));
  const key = "privateKey" in value ? privateKey.safeParse(value.privateKey).data : undefined;
  if (key === undefined || value.passphrase === UNKNOWN) return nested;
  const passphrase = password.safeParse(value.passphrase).data;
  return [{ path: formatPath([...at, "privateKey"]), key, passphrase }, ...nested];
}

async function keyProblems({ path, key, passphrase }: KeyLogin): Promise<Problem[]> {
  const { readPrivateKey, whyUnreadable } = await import("../transport/ssh/private-key.js");
  return readPrivateKey(key, passphrase) ? [] : [{ path, message: whyUnreadable(key, passphrase) }];
}
