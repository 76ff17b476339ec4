import { SteadyError } from "../errors";

/** Why an argument can't be honoured. `path` is as the user writes it: `disks.data.size`, `nics[0].vlan`. */
export interface Problem {
  path: string;
  /** Follows the path and a colon, says what to do, and has no full stop. */
  message: string;
}

export function describeProblems(problems: Problem[]): string {
  const lines = problems.map(({ path, message }) => `${path ? `${path}: ` : ""}${message}.`);
  return [...new Set(lines)].join("\n");
}

export function refuseIfAny(problems: Problem[]): void {
  if (problems.length > 0) throw new SteadyError("refused", describeProblems(problems));
}

/** A problem, if its first part is truthy. */
export type Rule = [isBroken: unknown, path: string, message: string];

export function broken(rules: Rule[]): Problem[] {
  return rules.filter(([isBroken]) => isBroken).map(([, path, message]) => ({ path, message }));
}
