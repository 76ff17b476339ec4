import type { VmRef } from "../drivers/model";

// Pulumi ids. Resources link to each other by them, so their form is part of the stored format.

export function vmIdOf({ uuid, vmId }: VmRef, claim: string): string {
  return [uuid, claim, ...(vmId === uuid ? [] : [vmId])].join("/");
}

export function parseVmId(id: string): VmRef & { claim: string } {
  const [uuid = "", claim = "", vmId = uuid] = id.split("/");
  return { uuid, claim, vmId };
}

/** It names the place, not the driver's id, so that it still holds after an image that was lost is imported again. */
export interface ImageId {
  claim: string;
  name: string;
  storage?: string;
  node?: string;
}

export function imageIdOf({ name, claim, storage = "", node = "" }: ImageId): string {
  return [name, claim, storage, node].map(encodeURIComponent).join("/").replace(/\/+$/, "");
}

export function parseImageId(id: string): ImageId {
  const [name = "", claim = "", storage, node] = id.split("/").map(decodeURIComponent);
  return { name, claim, storage: storage || undefined, node: node || undefined };
}
