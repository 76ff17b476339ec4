import * as pulumi from "@pulumi/pulumi";
import type { PowerStateArgs } from "./arguments.generated";
import { declaredPower } from "./cloned-vm";
import { GUEST_OUTPUTS, rememberGuest, VmResource } from "./guest-outputs";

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
