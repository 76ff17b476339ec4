import * as pulumi from "@pulumi/pulumi";
import type { LifecycleArgs, OneOrMore } from "./args/common";
import type { CloudInitArgs, HardwareArgs, NicArgs } from "./args/hardware";
import type { DiskImport } from "./disk-import";
import { GUEST_OUTPUTS, rememberGuest, VmResource } from "./guest-outputs";
import type { Hypervisor } from "./hypervisors";
import { isLater, LINK, orInPreview } from "./inputs";

/** A VM's arguments. Only what is declared is managed, and what a platform can't honour is refused in preview. */
export interface ClonedVmArgs extends HardwareArgs, LifecycleArgs {
  /** What `proxmox()`, `libvirt()` or `hypercore()` returned. A change touches no VM. */
  hypervisor: pulumi.Input<Hypervisor>;
  /** Default: the resource's name. A change is live, except on libvirt, where it restarts. */
  name?: pulumi.Input<string>;
  /**
   * A `DiskImport`, a template `ClonedVm`, or the name or id of a template, VM or base volume. Default: a blank VM.
   * A change reimages: the boot disk alone is swapped, in one restart, and the old one is kept until the VM is ready.
   */
  source?: pulumi.Input<DiskImport | ClonedVm | string | number>;
  /** Default: `"linked"` where the platform can. It can change only together with `source`. */
  clone?: pulumi.Input<"linked" | "full">;
  /** Where disks are made: a Proxmox storage or a libvirt pool. Default: beside the source. A change moves none. */
  storage?: pulumi.Input<string>;
  /** The Proxmox node to make it on. Default: the hypervisor's. A change migrates it live; a move by HA is followed. */
  node?: pulumi.Input<string>;
  /** Keys that were dropped from `disks`, and whose data may be erased. Default: none. Live where the platform can. */
  deleteDisks?: OneOrMore<string>;
  /** What the guest is told at its first boot. Default: nothing. A later change needs its `onChange`. */
  cloudInit?: pulumi.Input<CloudInitArgs>;
  /** Make it a template, which is never started. Default: `false`. A change stops it. */
  template?: pulumi.Input<boolean>;
  /** Start it with its host. Default: `true` for a new VM that is meant to run. Changes live; HyperCore can't turn it off. */
  autostart?: pulumi.Input<boolean>;
  /**
   * Default: `"running"`, or `"unmanaged"` for a VM that was off when it was adopted.
   * With `"unmanaged"`, people or a `PowerState` decide: a new VM stays off, and a restart
   * returns to the state that it found.
   */
  power?: pulumi.Input<"running" | "stopped" | "unmanaged">;
  /**
   * Default: `"allow"`. `"defer"` doesn't restart, and lists what waits in `pendingChanges`. `"deny"` fails in
   * preview. `STEADYVM_RESTART` overrides it for one run.
   */
  restart?: pulumi.Input<"allow" | "defer" | "deny">;
  /** The name or id of a VM to take over. It keeps its name and settings, except where they are declared. It can't change. */
  adopt?: pulumi.Input<string | number>;
  /** Default: `"destroy"`, or `"keep"` for an adopted VM. Disks that others attached are spared; on HyperCore they block it. A change touches no VM. */
  onDelete?: pulumi.Input<"destroy" | "keep">;
}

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
  return mayBeStatic ? orInPreview(vm, vm[family], () => firstStaticAddress(args, family)) : vm[family];
}

function firstStaticAddress({ nics }: ClonedVmArgs, family: "ipv4" | "ipv6"): pulumi.Output<string | undefined> {
  return pulumi.output(nics).apply(async (known) => {
    const declared = Array.isArray(known) && !known[0]?.slot ? known[0]?.[family] : undefined;
    if (!declared) return undefined;
    const { addressing, staticAddress } = await import("../spec/network.js");
    return staticAddress(addressing(family === "ipv4" ? 4 : 6).safeParse(declared).data);
  });
}
