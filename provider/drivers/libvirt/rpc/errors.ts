import { type FailureKind, SteadyError } from "../../../errors";
import type { Reader } from "./xdr";

/** From `virErrorNumber`. */
export const Code = {
  denied: 29,
  noDomain: 42,
  noNetwork: 43,
  authFailed: 45,
  noPool: 49,
  noVolume: 50,
  wrongState: 55,
  noSecret: 66,
  lockTimeout: 68,
  accessDenied: 88,
  authUnavailable: 94,
} as const;

const DENIALS: number[] = [Code.denied, Code.authFailed, Code.accessDenied, Code.authUnavailable];
/** These share their codes with lasting failures. */
const PASSING = /asynchronous jobs running|still being allocated|is still in use/;

export class LibvirtError extends SteadyError {
  constructor(
    readonly code: number,
    said: string,
  ) {
    const kind: FailureKind = DENIALS.includes(code)
      ? "denied"
      : code === Code.lockTimeout || PASSING.test(said)
        ? "busy"
        : "refused";
    const advice = kind === "denied" ? ' Use a login that may manage VMs, such as one in the "libvirt" group.' : "";
    super(kind, `libvirt says: ${said.replace(/\s+/g, " ").replace(/[.\s]*$/, ".")}${advice}`);
  }
}

export function readError(reader: Reader): LibvirtError {
  const code = reader.u32();
  reader.u32();
  return new LibvirtError(code, reader.optionalText() ?? `error ${code}`);
}

/** For `catch`: turns the given errors into `undefined`. */
export function ignoring(...codes: number[]): (error: unknown) => undefined {
  return (error) => {
    if (error instanceof LibvirtError && codes.includes(error.code)) return undefined;
    throw error;
  };
}

/** For `catch`: turns anything that libvirt itself said into `undefined`, but not its silence. */
export function ignoringRefusal(error: unknown): undefined {
  if (error instanceof LibvirtError) return undefined;
  throw error;
}
