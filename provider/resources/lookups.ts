import * as pulumi from "@pulumi/pulumi";
import type { NetworkInfo, NodeInfo, StorageInfo, VmInfo } from "../drivers/inventory";
import { messageOf } from "../errors";
import type { Found } from "../operations/lookups";
import type { LookupSubject } from "../schema/lookups";
import type { GetNetworksArgs, GetNodesArgs, GetStoragesArgs, GetVmsArgs } from "./arguments.generated";

/** The VMs and templates that the login can see, by name. It takes only read rights. */
export function getVms(args: GetVmsArgs): Promise<VmInfo[]> {
  return lookUpNow("vms", args);
}

/** `getVms()`, for arguments that a preview may not know yet. */
export function getVmsOutput(args: GetVmsArgs): pulumi.Output<VmInfo[]> {
  return lookUpLater("vms", args);
}

/** A hypervisor's nodes, by name. libvirt has one. */
export function getNodes(args: GetNodesArgs): Promise<NodeInfo[]> {
  return lookUpNow("nodes", args);
}

/** `getNodes()`, for arguments that a preview may not know yet. */
export function getNodesOutput(args: GetNodesArgs): pulumi.Output<NodeInfo[]> {
  return lookUpLater("nodes", args);
}

/** The storages of each node, by name. HyperCore has none. */
export function getStorages(args: GetStoragesArgs): Promise<StorageInfo[]> {
  return lookUpNow("storages", args);
}

/** `getStorages()`, for arguments that a preview may not know yet. */
export function getStoragesOutput(args: GetStoragesArgs): pulumi.Output<StorageInfo[]> {
  return lookUpLater("storages", args);
}

/** The networks of each node, by name. HyperCore has none. */
export function getNetworks(args: GetNetworksArgs): Promise<NetworkInfo[]> {
  return lookUpNow("networks", args);
}

/** `getNetworks()`, for arguments that a preview may not know yet. */
export function getNetworksOutput(args: GetNetworksArgs): pulumi.Output<NetworkInfo[]> {
  return lookUpLater("networks", args);
}

async function run<Of extends LookupSubject>(subject: Of, args: object): Promise<Found[Of][]> {
  const { runLookup } = await import("../host/lookups.js");
  return runLookup(subject, { ...args }).catch((error: unknown) => {
    // Pulumi prints this kind of error with no stack trace.
    throw new pulumi.RunError(messageOf(error));
  });
}

/** A credential among the arguments doesn't make the answer a secret. */
function lookUpLater<Of extends LookupSubject>(subject: Of, args: object): pulumi.Output<Found[Of][]> {
  return pulumi.unsecret(pulumi.output(args).apply((known) => run(subject, known))) as pulumi.Output<Found[Of][]>;
}

async function lookUpNow<Of extends LookupSubject>(subject: Of, args: object): Promise<Found[Of][]> {
  let known: object | undefined;
  // Unlike `apply`, this also resolves for a value that a preview doesn't know.
  await pulumi.isSecret(pulumi.output(args).apply((value) => void (known = value)));
  if (known) return run(subject, known);
  const { lookupName } = await import("../schema/lookups.js");
  const name = lookupName(subject);
  throw new pulumi.RunError(`${name}(): an argument isn't known until the update. Use ${name}Output().`);
}
