import { type Change, pathOf, traitsOf, type Value } from "../../drivers/model";
import { formatSize } from "../../schema/scalars";
import { changedFields } from "../differences/fields";

const LONGEST_VALUE = 60;

/** Users' text is quoted as JSON, so that it stays on one line and can't pass for ours. */
function formatValue(key: string, value: Value | undefined): string {
  if (value === undefined) return "unset";
  if (typeof value === "number")
    return /(memory|size|(?<!config\.)balloon)$/i.test(key) ? formatSize(value) : String(value);
  if (Array.isArray(value)) return `[${value.map((each) => formatValue(key, each)).join(",")}]`;
  if (typeof value === "boolean") return String(value);
  return JSON.stringify(value.length > LONGEST_VALUE ? `${value.slice(0, LONGEST_VALUE)}…` : value);
}

/** What people call the source that a VM has, and the one that it is to have. */
export interface SourceNames {
  from?: string;
  to?: string;
}

/** As in "cores 2 -> 4". Where a path `isSecret`, only the path is named. */
export function describeChange(change: Change, isSecret: (path: string) => boolean, sources: SourceNames = {}): string {
  const path = pathOf(change);
  const transition = (at: string, from: Value | undefined, to: Value | undefined): string =>
    isSecret(at) ? at : `${at} ${formatValue(at, from)} -> ${formatValue(at, to)}`;

  switch (change.kind) {
    case "setting":
      return transition(path, change.from, change.to);
    case "grow":
      return transition(path, change.disk.size, change.to);
    case "reimage":
      if (sources.from) return transition(path, sources.from, sources.to ?? change.source.name);
      return isSecret(path) ? path : `${path} -> ${formatValue(path, sources.to ?? change.source.name)}`;
    case "reseed":
      return `${path} read again`;
    case "restore":
      return `${path} put back`;
    default: {
      const { kind, from, to } = change;
      const device = isSecret(path) ? undefined : (to ?? from);
      const size = device && "size" in device && device.size ? ` (${formatSize(device.size)})` : "";
      if (!from || !to) return `${path} ${to ? "added" : "removed"}${size}`;
      const [before, after] = [traitsOf(kind).fields(from), traitsOf(kind).fields(to)];
      return changedFields(kind, from, to)
        .map((field) => transition(`${path}.${field}`, before[field], after[field]))
        .join(", ");
    }
  }
}
