import type * as pulumi from "@pulumi/pulumi";
import { parseHostResourceId } from "../record/ids";
import type { LibvirtNetworkArgs } from "./arguments.generated";
import { SteadyResource } from "./base";

/** A virtual network on a libvirt host. It starts with the host, and is not removed while a VM or a snapshot names it. */
export class LibvirtNetwork extends SteadyResource {
  /** What a NIC's `network` takes. It stays known while the network is updated. */
  declare readonly name: pulumi.Output<string>;
  /** Its UUID. */
  declare readonly uuid: pulumi.Output<string>;
  /** Its bridge on the host. */
  declare readonly bridge: pulumi.Output<string>;

  constructor(name: string, args: LibvirtNetworkArgs, options: pulumi.CustomResourceOptions = {}) {
    const outputs = ["uuid", "bridge"];
    super({
      kind: "network",
      type: "LibvirtNetwork",
      name,
      args,
      options: { ...options, deleteBeforeReplace: true },
      outputs,
    });
    Object.assign(this, { name: this.id.apply((id) => parseHostResourceId(id).name) });
  }
}
