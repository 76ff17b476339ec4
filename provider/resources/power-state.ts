import * as pulumi from "@pulumi/pulumi";
import type { LifecycleArgs } from "./args/common";
import { type ClonedVm, declaredPower } from "./cloned-vm";
import { GUEST_OUTPUTS, rememberGuest, VmResource } from "./guest-outputs";
import type { Hypervisor } from "./hypervisors";

/** The arguments of a `PowerState`. */
export interface PowerStateArgs extends LifecycleArgs {
  /** What `proxmox()`, `libvirt()` or `hypercore()` returned. A change touches no VM. */
  hypervisor: pulumi.Input<Hypervisor>;
  /** A `ClonedVm` with `power: "unmanaged"`, or any VM's name or id. */
  vm: pulumi.Input<ClonedVm | string | number>;
  /** Default: `"running"`. A plain `pulumi up` restores it. */
  state?: pulumi.Input<"running" | "stopped">;
  /** Any values. A change to them restarts the VM once. Default: none. */
  restartOn?: pulumi.Input<unknown>;
  /** What deleting this resource does to the VM. Default: `"keep"`. */
  onDelete?: pulumi.Input<"keep" | "stop">;
}

/** Keeps a VM running or stopped, and restarts it on request. It changes nothing else about the VM. */
export class PowerState extends VmResource {
  constructor(name: string, args: PowerStateArgs, options: pulumi.CustomResourceOptions = {}) {
    const power = declaredPower.has(args?.vm as object)
      ? (declaredPower.get(args.vm as object) ?? "running")
      : undefined;
    if (typeof power === "string" && power.trim().toLowerCase() !== "unmanaged") {
      const remedy = 'Give that ClonedVm power: "unmanaged"';
      throw new pulumi.RunError(
        `${JSON.stringify(name)}: its vm decides its own power, and the two would fight. ${remedy}.`,
      );
    }
    super({
      kind: "powerState",
      name,
      args,
      options: { ...options, deleteBeforeReplace: true },
      outputs: GUEST_OUTPUTS,
    });
    rememberGuest(this, () => pulumi.output(args.guest ?? {}));
  }
}
