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
  as?: "iso";
}

export function imageIdOf({ name, claim, storage = "", node = "", as }: ImageId): string {
  return [name, claim, storage, node, as ?? ""].map(encodeURIComponent).join("/").replace(/\/+$/, "");
}

export function parseImageId(id: string): ImageId {
  const [name = "", claim = "", storage, node, as] = id.split("/").map(decodeURIComponent);
  return { name, claim, storage: storage || undefined, node: node || undefined, ...(as === "iso" && { as }) };
}

/** A network's or a pool's. The name is there because an id stays known while its resource is updated. */
export function hostResourceIdOf(uuid: string, claim: string, name: string): string {
  return [uuid, claim, name].join("/");
}

export function parseHostResourceId(id: string): { uuid: string; claim: string; name: string } {
  const [uuid = "", claim = "", name = ""] = id.split("/");
  return { uuid, claim, name };
}
