import * as pulumi from "@pulumi/pulumi";
import type { ClonedVmArgs } from "./arguments.generated";
import { importedAs } from "./disk-import";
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
    refuseWrongImages(name, args);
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

function refuseWrongImages(name: string, args: ClonedVmArgs | undefined): void {
  const isA = (kind: string, source: unknown): boolean => importedAs.get(source as object) === kind;
  const drives = isLater(args?.cdroms) ? [] : Object.entries(args?.cdroms ?? {});
  const [key] = drives.find(([, drive]) => !isLater(drive) && isA("disk", drive?.source)) ?? [];
  const problem = isA("iso", args?.source)
    ? "source: is an ISO, which goes into cdroms"
    : key && `cdroms.${key}.source: is a disk image. Give its DiskImport as: "iso"`;
  if (problem) throw new pulumi.RunError(`${JSON.stringify(name)}: ${problem}.`);
}

/** Taken alone, so that a secret beside it doesn't make the connection one. */
function userOf({ cloudInit }: ClonedVmArgs): pulumi.Input<string | undefined> {
  return isLater(cloudInit) ? pulumi.output(cloudInit).apply((known) => known?.user) : cloudInit?.user;
}

function addressOf(vm: ClonedVm, args: ClonedVmArgs, family: "ipv4" | "ipv6"): pulumi.Output<string> {
  const { nics = [] } = args;
  const first = Array.isArray(nics) && !isLater(nics[0]) ? (nics[0] ?? {}) : undefined;
  const mayBeStatic = !first || (first[family] ?? first.libvirt);
  // With "ignore", a guest that exists keeps its old address.
  const isIgnored = !isLater(args.cloudInit) && args.cloudInit?.onChange === "ignore";
  return mayBeStatic && !isIgnored ? orInPreview(vm, vm[family], () => firstStaticAddress(args, family)) : vm[family];
}

function firstStaticAddress({ nics }: ClonedVmArgs, family: "ipv4" | "ipv6"): pulumi.Output<string | undefined> {
  const first = Array.isArray(nics) ? nics[0] : pulumi.output(nics).apply((known) => known?.[0]);
  // Without its network, which is unknown until that has been made.
  const addressed = isLater(first) ? first : { ...first, network: undefined };
  return pulumi.output(addressed).apply(async (known) => {
    const nic = known?.slot ? undefined : known;
    const reserved = family === "ipv4" ? nic?.libvirt?.reserve : undefined;
    if (!nic?.[family] && !reserved) return undefined;
    const { addressing, ipv4Address, staticAddress } = await import("../schema/network.js");
    const declared = addressing(family === "ipv4" ? 4 : 6).safeParse(nic?.[family]).data;
    return staticAddress(declared) ?? ipv4Address.safeParse(reserved).data;
  });
}
