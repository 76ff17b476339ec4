import * as pulumi from "@pulumi/pulumi";
import type { ClonedVmArgs, NicArgs } from "./arguments.generated";
import { GUEST_OUTPUTS, rememberGuest, VmResource } from "./guest-outputs";
import { isLater, LINK, orInPreview } from "./inputs";

/** The `power` that each VM was declared with, for a `PowerState` to check. */
export const declaredPower = new WeakMap<object, ClonedVmArgs["power"]>();

/** A VM whose settings and power are both as declared after one `pulumi up`, and whose preview says what will restart. */
export class ClonedVm extends VmResource {
  /** What waits for a restart under `restart: "defer"`. */
  declare readonly pendingChanges: pulumi.Output<string[]>;

  /** @internal */
  get [LINK](): string {
    return "vm";
  }

  constructor(name: string, args: ClonedVmArgs, options: pulumi.CustomResourceOptions = {}) {
    // Made first, a replacement would find its name taken.
    const deleteBeforeReplace = !args?.template;
    super({
      kind: "clonedVm",
      name,
      args,
      options: { ...options, deleteBeforeReplace },
      outputs: [...GUEST_OUTPUTS, "pendingChanges"],
    });

    declaredPower.set(this, args.power);
    rememberGuest(this, () => pulumi.all([args.guest, userOf(args)]).apply(([guest, user]) => ({ user, ...guest })));
    const foreseenName = (): pulumi.Input<string | undefined> =>
      args.name ? pulumi.output(args.name).apply((typed) => String(typed).trim()) : args.adopt ? undefined : name;
    Object.assign(this, {
      name: orInPreview(this, this.name, foreseenName),
      ipv4: addressOf(this, args, "ipv4"),
      ipv6: addressOf(this, args, "ipv6"),
    });
  }
}

/** Taken alone, so that a secret beside it doesn't make the connection one. */
function userOf({ cloudInit }: ClonedVmArgs): pulumi.Input<string | undefined> {
  return isLater(cloudInit) ? pulumi.output(cloudInit).apply((known) => known?.user) : cloudInit?.user;
}

function addressOf(vm: ClonedVm, args: ClonedVmArgs, family: "ipv4" | "ipv6"): pulumi.Output<string> {
  const { nics = [] } = args;
  const mayBeStatic = !Array.isArray(nics) || isLater(nics[0]) || (nics[0] as NicArgs | undefined)?.[family];
  // With "ignore", a guest that exists keeps its old address.
  const isIgnored = !isLater(args.cloudInit) && args.cloudInit?.onChange === "ignore";
  return mayBeStatic && !isIgnored ? orInPreview(vm, vm[family], () => firstStaticAddress(args, family)) : vm[family];
}

function firstStaticAddress({ nics }: ClonedVmArgs, family: "ipv4" | "ipv6"): pulumi.Output<string | undefined> {
  return pulumi.output(nics).apply(async (known) => {
    const declared = Array.isArray(known) && !known[0]?.slot ? known[0]?.[family] : undefined;
    if (!declared) return undefined;
    const { addressing, staticAddress } = await import("../schema/network.js");
    return staticAddress(addressing(family === "ipv4" ? 4 : 6).safeParse(declared).data);
  });
}
