// An argument is named as the user writes it: `disks.data.size`, `nics[0].vlan`.

export function formatPath(segments: readonly PropertyKey[]): string {
  const parts = segments.map((segment) => (typeof segment === "number" ? `[${segment}]` : `.${String(segment)}`));
  return parts.join("").replace(/^\./, "");
}

/** Also reads Pulumi's own forms, `disks["data"]` and `nics[*]`. */
export function splitPath(path: string): string[] {
  return path.match(/[^.[\]"]+/g) ?? [];
}

/** Whether `path` is `outer`, or lies inside it. */
export function isWithin(path: string, outer: string): boolean {
  const segments = splitPath(path);
  return splitPath(outer).every((part, index) => part === segments[index] || (part === "*" && index < segments.length));
}

export function isWithinAny(path: string, outers: readonly string[]): boolean {
  return outers.some((outer) => isWithin(path, outer));
}

/** Whether either path lies inside the other. */
export function overlaps(path: string, others: readonly string[]): boolean {
  return others.some((other) => isWithin(path, other) || isWithin(other, path));
}

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function valueAt(root: unknown, path: string): unknown {
  return splitPath(path).reduce((value, key) => (value as Record<string, unknown> | undefined)?.[key], root);
}

/** Every value that isn't an object, by its path. Lists stay whole. */
export function flatten(value: unknown, prefix = ""): Record<string, unknown> {
  if (!isPlainObject(value)) return value === undefined ? {} : { [prefix]: value };
  const inner = Object.entries(value).map(([key, each]) => flatten(each, prefix ? `${prefix}.${key}` : key));
  return Object.assign({}, ...inner) as Record<string, unknown>;
}

/** The paths at which two values differ, as deep as both have the same shape. */
export function differingPaths(left: unknown, right: unknown, at: PropertyKey[] = []): string[] {
  const lists = Array.isArray(left) && Array.isArray(right);
  if (!lists && !(isPlainObject(left) && isPlainObject(right))) return left === right ? [] : [formatPath(at)];
  const [one, other] = [left, right] as [Record<string, unknown>, Record<string, unknown>];
  const keys = new Set([...Object.keys(one), ...Object.keys(other)]);
  return [...keys].flatMap((key) => differingPaths(one[key], other[key], [...at, lists ? Number(key) : key]));
}

/** A copy with no `undefined` in it, which neither Pulumi nor a comparison with stored JSON can take. */
export function asJson<T>(value: T): T {
  return JSON.parse(JSON.stringify(value)) as T;
}
