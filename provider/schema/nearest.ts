/** Names that other tools use for our arguments, which no spelling distance would find. */
const SYNONYMS: Record<string, string[]> = {
  cores: ["cpu", "cpus", "vcpu", "vcpus", "numvcpu"],
  memory: ["ram", "mem"],
  source: ["image", "from"],
  power: ["state", "powerstate", "started", "running"],
  nics: ["network", "networks", "interfaces"],
  network: ["bridge"],
  storage: ["pool", "datastore"],
  autostart: ["onboot"],
  url: ["endpoint", "host"],
};

/** The candidate that was most likely meant, if any is close. */
export function nearest(typed: string, candidates: string[]): string | undefined {
  const plain = (name: string): string => name.toLowerCase().replace(/[_\s-]/g, "");
  const word = plain(typed);
  const scored = candidates.map((name) => ({
    name,
    distance: SYNONYMS[name]?.includes(word) ? 0 : editDistance(word, plain(name)),
  }));
  const [best] = scored.sort((one, other) => one.distance - other.distance);
  return best && best.distance <= Math.max(2, word.length / 3) ? best.name : undefined;
}

function editDistance(from: string, to: string): number {
  let row = Array.from({ length: to.length + 1 }, (_, index) => index);
  for (let i = 0; i < Math.min(from.length, 64); i++) {
    const next = [i + 1];
    for (let j = 0; j < to.length; j++) {
      next.push(Math.min(next[j]! + 1, row[j + 1]! + 1, row[j]! + (from[i] === to[j] ? 0 : 1)));
    }
    row = next;
  }
  return row[to.length]!;
}
