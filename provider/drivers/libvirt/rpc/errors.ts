import { type FailureKind, SteadyError } from "../../../errors";
import type { Reader } from "./xdr";

/** From `virErrorNumber`. */
export const Code = {
  internal: 1,
  invalidArgument: 8,
  denied: 29,
  system: 38,
  noDomain: 42,
  noNetwork: 43,
  authFailed: 45,
  noPool: 49,
  noVolume: 50,
  wrongState: 55,
  noSecret: 66,
  lockTimeout: 68,
  noSnapshot: 72,
  accessDenied: 88,
  authUnavailable: 94,
  noCheckpoint: 103,
} as const;

const ENOENT = 2;
const DENIALS: number[] = [Code.denied, Code.authFailed, Code.accessDenied, Code.authUnavailable];

/** Its text is in the language of the host, so only its numbers may decide anything. */
class LibvirtError extends SteadyError {
  constructor(
    readonly code: number,
    said: string,
    /** With `Code.system`, the host's `errno`. */
    readonly errno?: number,
  ) {
    const kind: FailureKind = DENIALS.includes(code) ? "denied" : code === Code.lockTimeout ? "busy" : "refused";
    const advice = kind === "denied" ? ' Use a login that may manage VMs, such as one in the "libvirt" group.' : "";
    super(kind, `libvirt says: ${said.replace(/\s+/g, " ").replace(/[.\s]*$/, ".")}${advice}`);
  }
}

export function readError(reader: Reader): LibvirtError {
  const code = reader.u32();
  reader.u32();
  const said = reader.optionalText() ?? `error ${code}`;
  return new LibvirtError(code, said, code === Code.system ? readErrno(reader) : undefined);
}

/** It follows the error's level, its domain if any, and three strings. */
function readErrno(reader: Reader): number {
  reader.u32();
  const hasDomain = reader.u32() === 1;
  if (hasDomain) {
    reader.text();
    reader.uuid();
    reader.u32();
  }
  for (let skipped = 0; skipped < 3; skipped++) reader.optionalText();
  return reader.u32();
}

export function hasCode(error: unknown, ...codes: number[]): error is LibvirtError {
  return error instanceof LibvirtError && codes.includes(error.code);
}

export function isMissingFile(error: unknown): boolean {
  return hasCode(error, Code.system) && error.errno === ENOENT;
}

/** For `catch`: turns the given errors into `undefined`. */
export function ignoring(...codes: number[]): (error: unknown) => undefined {
  return (error) => {
    if (hasCode(error, ...codes)) return undefined;
    throw error;
  };
}

/** For `catch`: turns anything that libvirt itself said into `undefined`, but not its silence. */
export function ignoringRefusal(error: unknown): undefined {
  if (error instanceof LibvirtError) return undefined;
  throw error;
}
