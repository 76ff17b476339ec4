import type * as pulumi from "@pulumi/pulumi";
import { parseHostResourceId } from "../record/ids";
import type { LibvirtPoolArgs } from "./arguments.generated";
import { SteadyResource } from "./base";

/** A folder on a libvirt host, as a storage pool. It is not removed while it holds a volume, and its folder stays. */
export class LibvirtPool extends SteadyResource {
  /** What `storage` takes. It stays known while the pool is updated. */
  declare readonly name: pulumi.Output<string>;
  /** Its UUID. */
  declare readonly uuid: pulumi.Output<string>;
  /** Its folder. */
  declare readonly path: pulumi.Output<string>;

  constructor(name: string, args: LibvirtPoolArgs, options: pulumi.CustomResourceOptions = {}) {
    const outputs = ["uuid", "path"];
    super({
      kind: "pool",
      type: "LibvirtPool",
      name,
      args,
      options: { ...options, deleteBeforeReplace: true },
      outputs,
    });
    Object.assign(this, { name: this.id.apply((id) => parseHostResourceId(id).name) });
  }
}
