export type KindName = "clonedVm" | "diskImport" | "powerState" | "apiToken" | "network" | "pool";

/** All the code that Pulumi's state holds. This text is a stored format: it never changes. */
export function loaderFor(kind: KindName): string {
  return `exports.handler=()=>require("pulumi-steadyvm/host").${kind}`;
}
