import { SteadyError } from "../errors";

const MEANINGS: Record<string, string> = {
  ECONNREFUSED: "the connection was refused",
  ECONNRESET: "the connection was cut off",
  EPIPE: "the connection was cut off",
  ETIMEDOUT: "the connection timed out",
  EHOSTUNREACH: "there is no route to the host",
  ENETUNREACH: "there is no route to the network",
  ENOTFOUND: "the name is not in DNS",
  EAI_AGAIN: "DNS did not answer",
  ERR_BAD_RESPONSE: "the reply was cut off",
  ERR_SSL_WRONG_VERSION_NUMBER: "the port does not speak TLS",
};

export function codeOf(error: unknown): string | undefined {
  return error instanceof Error && "code" in error && typeof error.code === "string" ? error.code : undefined;
}

/** Why a connection failed, as a clause. It goes by the code alone, because a library's message may quote the request. */
export function networkProblem(error: unknown): string {
  if (error instanceof SteadyError) return error.message;
  const code = codeOf(error);
  if (code === undefined) return "the connection failed";
  return MEANINGS[code] ?? `the connection failed (${code})`;
}
