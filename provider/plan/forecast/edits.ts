import { overlaps, splitPath, valueAt } from "../../schema/paths";
import { formatSize } from "../../schema/scalars";
import type { VmSpec } from "../../schema/vm";
import type { Declaration } from "../resources/declaration";
import type { Forecast } from "./forecast";

// What a report says of the program itself, where the plan has nothing to say.

/** The changed arguments that the forecast doesn't name. Only a plain word or number shows its value. */
export function describeEdits(
  { spec, hidden, unknown }: Declaration<unknown>,
  earlier: unknown,
  changed: string[],
  { hazards = [], changes = [], waiting = [] }: Forecast,
): string[] {
  const named = [...hazards, ...changes, ...waiting].map(({ path }) => path);
  const edits = changed
    .filter((path) => !overlaps(path, named))
    .map((path) => {
      if (overlaps(path, unknown)) return `${path} (not known yet)`;
      const [from, to] = [earlier, spec].map((each) => plainValue(valueAt(each, path)));
      const isShown = from && to && splitPath(path).length === 1 && !overlaps(path, hidden.secrets);
      return isShown ? `${path} ${from} -> ${to}` : `${splitPath(path).slice(0, 2).join(".")} changed`;
    });
  return [...new Set(edits)];
}

function plainValue(value: unknown): string | undefined {
  if (value === undefined) return "unset";
  return typeof value === "boolean" || (typeof value === "string" && /^[\w-]{1,30}$/.test(value))
    ? JSON.stringify(value)
    : undefined;
}

/** As in `4 cores, 8GiB, disks.data 100GiB, from "debian"`. What it inherits is not listed. */
export function describeNewVm({ spec, hidden, unknown }: Declaration<VmSpec>, sourceName?: string): string {
  const shown = (path: string, text: string | 0 | undefined): string[] => {
    if (overlaps(path, unknown)) return [`${path} (not known yet)`];
    return text && !overlaps(path, hidden.secrets) ? [text] : [];
  };
  const { cores, memory, disks = {} } = spec;
  return [
    ...shown("cores", cores && `${cores} ${cores === 1 ? "core" : "cores"}`),
    ...shown("memory", memory && `${formatSize(memory)} of memory`),
    ...Object.entries(disks).flatMap(([key, { size }]) =>
      shown(`disks.${key}.size`, size && `disks.${key} ${formatSize(size)}`),
    ),
    ...shown("source", sourceName ? `from ${JSON.stringify(sourceName)}` : "with no source"),
  ].join(", ");
}
