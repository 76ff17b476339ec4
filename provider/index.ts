export type * from "./resources/args/common";
export type * from "./resources/args/hardware";
export type * from "./resources/args/platforms";
export { ApiToken, type ApiTokenArgs, type PermissionArgs } from "./resources/api-token";
export { ClonedVm, type ClonedVmArgs } from "./resources/cloned-vm";
export { DiskImport, type DiskImportArgs, type SmbArgs } from "./resources/disk-import";
export type { Connection, Login, VmInterface } from "./resources/guest-outputs";
export * from "./resources/hypervisors";
export { PowerState, type PowerStateArgs } from "./resources/power-state";
