const KINDS = ["clonedVm", "diskImport", "powerState", "apiToken", "network", "pool"] as const;
export type KindName = (typeof KINDS)[number];

/** All the code that Pulumi's state holds. This text is a stored format: it never changes. */
export function loaderFor(kind: KindName): string {
  return `exports.handler=()=>require("pulumi-steadyvm/host").${kind}`;
}

export function kindOfLoader(text: unknown): KindName | undefined {
  return KINDS.find((kind) => loaderFor(kind) === text);
}
