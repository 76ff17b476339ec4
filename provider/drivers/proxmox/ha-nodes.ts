// HA's lists of nodes, in which an entry is a node, or one with its priority, as in "pve1:2".

export function nodeIn(entry: string): string {
  return entry.split(":")[0] ?? "";
}

function priorityIn(entry: string): number {
  return Number(entry.split(":")[1] ?? 0);
}

/** As Proxmox stores it, with no priority of 0. */
export function plainEntry(entry: string): string {
  return priorityIn(entry) ? `${nodeIn(entry)}:${priorityIn(entry)}` : nodeIn(entry);
}

/** While one of these is online, HA moves a VM there from any other node. */
export function preferredNodes(entries: string[]): string[] {
  const highest = Math.max(...entries.map(priorityIn));
  return entries.filter((entry) => priorityIn(entry) === highest).map(nodeIn);
}
