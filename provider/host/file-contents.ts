import { privateKey } from "../schema/keys";
import { UNKNOWN } from "../schema/parse";
import { formatPath, isPlainObject } from "../schema/paths";
import type { Problem } from "../schema/problem";
import { password, unixText } from "../schema/scalars";

type Values = Record<string, unknown>;

/**
 * Faults inside the user-data and the private keys of `inputs`, for Pulumi's `check`.
 *
 * The schemas can't look for these, because they also parse what state holds: a resource that was made with a faulty
 * file could then be neither corrected nor deleted. For the same reason, a file that `earlier` had too is left alone.
 */
export async function fileProblems(inputs: Values, earlier: Values): Promise<Problem[]> {
  const known = loginsIn(earlier, []);
  const logins = loginsIn(inputs, []).filter(
    ({ key, passphrase }) => !known.some((old) => old.key === key && old.passphrase === passphrase),
  );
  const problems = await Promise.all([userDataProblems(inputs, earlier), ...logins.map(keyProblems)]);
  return problems.flat();
}

async function userDataProblems(inputs: Values, earlier: Values): Promise<Problem[]> {
  const text = userDataIn(inputs);
  if (text === undefined || text === userDataIn(earlier)) return [];
  const { cloudConfigFault } = await import("../cloud-init/user-data.js");
  const message = cloudConfigFault(text);
  return message ? [{ path: "cloudInit.userData", message }] : [];
}

function userDataIn({ cloudInit }: Values): string | undefined {
  return isPlainObject(cloudInit) && typeof cloudInit.userData === "string" ? unixText(cloudInit.userData) : undefined;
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
