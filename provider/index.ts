export { ApiToken } from "./resources/api-token";
export * from "./resources/arguments.generated";
export { ClonedVm } from "./resources/cloned-vm";
export { DiskImport } from "./resources/disk-import";
export type { Connection, Login, VmInterface } from "./resources/guest-outputs";
export type * from "./resources/options.generated";
export { PowerState } from "./resources/power-state";
