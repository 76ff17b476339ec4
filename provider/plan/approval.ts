// Which hazards an approved report covers.
import { isWithin } from "../schema/paths";
import { PRUNING } from "./snapshots";

/** One row of `report --json` lists these. An empty path stands for the whole resource. */
export interface ApprovedHazard {
  kind: string;
  path: string;
  unknown?: boolean;
  disk?: string;
  kept?: boolean;
}

/** What the run after a killed one has left to do of an approved hazard: its kind, its path, and the kinds that cover it. */
const REMAINDERS: [kind: string, path: string, of: string[]][] = [
  ["start", "", ["restart"]],
  ["restart", "power", ["restart"]],
];

export function isApproved(hazard: ApprovedHazard, approved: ApprovedHazard[]): boolean {
  return approved.some((each) => covers(each, hazard));
}

function covers(approved: ApprovedHazard, hazard: ApprovedHazard): boolean {
  const { kind, path } = hazard;
  // A replacement is the worst that can happen to a resource.
  if (approved.kind === "replace") return true;
  if (approved.kind === kind && hasSameCause(approved, hazard) && !costsMore(approved, hazard)) return true;
  if (kind === "delete disk" && path === "disks") return leavesToErase(approved, hazard.disk);
  return REMAINDERS.some(([rest, at, of]) => rest === kind && [path, ""].includes(at) && of.includes(approved.kind));
}

/** Whether a killed run may have left such a disk detached. The approval of a boot disk covers no other. */
function leavesToErase(approved: ApprovedHazard, disk: string | undefined): boolean {
  const isForBoot = approved.kind === "reimage" || approved.disk === "boot";
  return isForBoot ? disk === "boot" : approved.kind === "delete disk";
}

function hasSameCause(approved: ApprovedHazard, { kind, path }: ApprovedHazard): boolean {
  // Nobody could know which argument an unknown value would turn out to change. Pruning takes no disk from the guest.
  if (approved.unknown) return approved.path !== PRUNING || path === PRUNING;
  // For an erasure, "disks" itself stands for what is detached already.
  return path === "" || (kind === "delete disk" ? path === approved.path : isWithin(path, approved.path));
}

function costsMore(approved: ApprovedHazard, { disk, kept }: ApprovedHazard): boolean {
  return (approved.disk ?? disk) !== disk || (approved.kept === true && kept === false);
}
