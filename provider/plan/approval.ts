// Which hazards an approved report covers.
import { isWithin } from "../schema/paths";

/** One row of `report --json` lists these. An empty path stands for the whole resource. */
export interface ApprovedHazard {
  kind: string;
  path: string;
  unknown?: boolean;
}

/** What the run after a killed one has left to do of an approved hazard: its kind, its path, and the kinds that cover it. */
const REMAINDERS: [kind: string, path: string, of: string[]][] = [
  ["start", "", ["restart"]],
  ["restart", "power", ["restart"]],
  ["delete disk", "disks", ["delete disk", "reimage"]],
];

export function isApproved(hazard: ApprovedHazard, approved: ApprovedHazard[]): boolean {
  return approved.some((each) => covers(each, hazard));
}

function covers(approved: ApprovedHazard, { kind, path }: ApprovedHazard): boolean {
  // A replacement is the worst that can happen to a resource.
  if (approved.kind === "replace") return true;
  // Nobody could know which argument an unknown value would turn out to change.
  if (approved.kind === kind && (approved.unknown || path === "" || isWithin(path, approved.path))) return true;
  return REMAINDERS.some(([rest, at, of]) => rest === kind && [path, ""].includes(at) && of.includes(approved.kind));
}
