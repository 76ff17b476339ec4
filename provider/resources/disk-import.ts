import type * as pulumi from "@pulumi/pulumi";
import type { DiskImportArgs } from "./arguments.generated";
import { SteadyResource } from "./base";
import { LINK } from "./inputs";

/** What each was declared as, where that is a plain value. The host can't tell in the preview of a new one. */
export const importedAs = new WeakMap<object, string>();

/** A disk image or an ISO on a hypervisor, as a source for VMs, disks and CD drives. One that a VM depends on is never deleted. */
export class DiskImport extends SteadyResource {
  /** Its versioned name on the hypervisor. */
  declare readonly name: pulumi.Output<string>;
  /** What the platform knows it by: `"pool/volume"` on libvirt, `"id/uuid"` on Proxmox, and its template's id on HyperCore. For an ISO, the name that a CD drive takes. */
  declare readonly imageId: pulumi.Output<string>;
  /** Its template's id, or `undefined` on libvirt and for an ISO. */
  declare readonly vmId: pulumi.Output<string | undefined>;
  /** Where it is kept, or `undefined` on HyperCore. */
  declare readonly storage: pulumi.Output<string | undefined>;
  /** The size of its disk as a guest sees it, in bytes. */
  declare readonly size: pulumi.Output<number>;

  /** @internal */
  get [LINK](): string {
    return "image";
  }

  constructor(name: string, args: DiskImportArgs, options: pulumi.CustomResourceOptions = {}) {
    super({ kind: "diskImport", name, args, options, outputs: ["name", "imageId", "vmId", "storage", "size"] });
    const { as = "disk" } = args;
    if (typeof as === "string") importedAs.set(this, as.trim().toLowerCase());
  }
}
