import type * as pulumi from "@pulumi/pulumi";
import type { DiskImportArgs } from "./arguments.generated";
import { SteadyResource } from "./base";
import { LINK } from "./inputs";

/** A disk image on a hypervisor, as a source for VMs and disks. One that a VM depends on is never deleted. */
export class DiskImport extends SteadyResource {
  /** Its versioned name on the hypervisor. */
  declare readonly name: pulumi.Output<string>;
  /** What the platform knows it by: `"pool/volume"` on libvirt, `"id/uuid"` on Proxmox, and its template's id on HyperCore. */
  declare readonly imageId: pulumi.Output<string>;
  /** Its template's id, or `undefined` on libvirt. */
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
  }
}
