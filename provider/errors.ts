/** What a caller may conclude from a failure, whichever platform it came from. */
export type FailureKind =
  /** The input or the VM's state rules it out, or the platform said no. Trying again changes nothing. */
  | "refused"
  /** The login, a privilege, the certificate or the host key is wrong. */
  | "denied"
  /** No answer came. A write may or may not have happened, so look before repeating it. */
  | "unreachable"
  /** The platform was locked, busy or briefly broken. A later try may work. */
  | "busy"
  /** A wait reached its deadline. */
  | "timeout";

/** A failure whose message is written for the user. It carries no cause, because a cause may hold credentials. */
export class SteadyError extends Error {
  override readonly name: string = "SteadyError";

  constructor(
    readonly kind: FailureKind,
    message: string,
  ) {
    super(message);
  }
}

export function failedAs(error: unknown, ...kinds: FailureKind[]): error is SteadyError {
  return error instanceof SteadyError && kinds.includes(error.kind);
}

export function wentUnanswered(error: unknown): error is SteadyError {
  return failedAs(error, "unreachable", "timeout");
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
