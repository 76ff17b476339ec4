import type { NodeInfo } from "../drivers/inventory";

export interface Candidate extends NodeInfo {
  /** How many members of the VM's restart group are there, or are about to be. */
  members: number;
}

/** A node with room comes first, then one with few of the group's members, and then the one with most memory free. */
export function bestNode(candidates: Candidate[], needs: { cores?: number; memory?: number }): string | undefined {
  const lacksRoom = ({ cores = Infinity, freeMemory = Infinity }: Candidate): number =>
    Number(cores < (needs.cores ?? 0) || freeMemory < (needs.memory ?? 0));
  const ranked = candidates
    .filter(({ online }) => online)
    .sort(
      (one, other) =>
        lacksRoom(one) - lacksRoom(other) ||
        one.members - other.members ||
        (other.freeMemory ?? 0) - (one.freeMemory ?? 0),
    );
  return ranked[0]?.name;
}

/** A choice that this run has made. No list shows that VM's memory as used until it runs. */
export interface Placement {
  node: string;
  memory: number;
  group?: string;
}
