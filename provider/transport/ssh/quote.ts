import { SteadyError } from "../../errors";

/** Makes any text one literal word for a POSIX shell. */
export function shellQuote(text: string): string {
  if (text.includes("\0")) throw new SteadyError("refused", "A command's argument cannot contain a NUL character.");
  return `'${text.replaceAll("'", "'\\''")}'`;
}
