import { type Change, pathOf, type Value } from "../drivers/model";
import { formatSize } from "../schema/scalars";
import { changedFields, fieldsOf } from "./changes/fields";

const LONGEST_VALUE = 60;

/** Users' text is quoted as JSON, so that it stays on one line and can't pass for ours. */
export function formatValue(key: string, value: Value | undefined): string {
  if (value === undefined) return "unset";
  if (typeof value === "number") return /(memory|size)$/i.test(key) ? formatSize(value) : String(value);
  if (Array.isArray(value)) return `[${value.map((each) => formatValue(key, each)).join(",")}]`;
  if (typeof value === "boolean") return String(value);
  return JSON.stringify(value.length > LONGEST_VALUE ? `${value.slice(0, LONGEST_VALUE)}…` : value);
}

/** As in "cores 2 -> 4". Where a path `isSecret`, only the path is named. */
export function describeChange(change: Change, isSecret: (path: string) => boolean): string {
  const path = pathOf(change);
  const transition = (at: string, from: Value | undefined, to: Value | undefined): string =>
    isSecret(at) ? at : `${at} ${formatValue(at, from)} -> ${formatValue(at, to)}`;

  switch (change.kind) {
    case "setting":
      return transition(path, change.from, change.to);
    case "grow":
      return transition(path, change.disk.size, change.to);
    case "reimage":
      return isSecret(path) ? path : `${path} -> ${formatValue(path, change.source.name)}`;
    case "reseed":
      return `${path} read again`;
    case "restore":
      return `${path} put back`;
    default: {
      const { from, to } = change;
      const disk = change.kind === "disk" && !isSecret(path) ? (change.to ?? change.from) : undefined;
      if (!from || !to) return `${path} ${to ? "added" : "removed"}${disk?.size ? ` (${formatSize(disk.size)})` : ""}`;
      const [before, after] = [fieldsOf(from), fieldsOf(to)];
      return changedFields(from, to)
        .map((field) => transition(`${path}.${field}`, before[field], after[field]))
        .join(", ");
    }
  }
}
