import type * as pulumi from "@pulumi/pulumi";
import type { HardwareArgs } from "./args/hardware";
import { SteadyResource } from "./base";
import type { Hypervisor } from "./hypervisors";
import { LINK } from "./inputs";

/** A share that holds a VM exported from HyperCore. */
export interface SmbArgs {
  /** The VM's folder, as `smb://server/share/folder` or a UNC path. */
  url: pulumi.Input<string>;
  /** Default: none, or the one in `url`. */
  username?: pulumi.Input<string>;
  /** Default: none, or the one in `url`. Kept secret. */
  password?: pulumi.Input<string>;
  /** The user's Windows domain. Default: none. */
  domain?: pulumi.Input<string>;
  /** The VM's XML file. Default: named after its folder. */
  definitionFile?: pulumi.Input<string>;
}

/** An image's arguments. Give one of `url`, `path` and `smb`. New content is a new image, made before the old one goes. */
export interface DiskImportArgs {
  /** What `proxmox()`, `libvirt()` or `hypercore()` returned. A change touches no image. */
  hypervisor: pulumi.Input<Hypervisor>;
  /** Where to download it: raw, qcow2, vmdk, vhd or vhdx, plain or as xz, gz, zst or bz2. A change makes a new image, unless `checksum` stays. */
  url?: pulumi.Input<string>;
  /** A file on the machine that runs Pulumi, in the same formats. New content in it makes a new image. */
  path?: pulumi.Input<string>;
  /** A VM exported from HyperCore. Another folder makes a new image. */
  smb?: pulumi.Input<string | SmbArgs>;
  /** Of the file as published: `"sha256:…"`, `"sha512:…"`, or the URL of a sums file, read once at import. Default: none. */
  checksum?: pulumi.Input<string>;
  /** A Proxmox storage, or a libvirt pool (default `"default"`). A change makes a new image. */
  storage?: pulumi.Input<string>;
  /** The Proxmox node to import on. Default: the hypervisor's. A change makes a new image. */
  node?: pulumi.Input<string>;
  /** Begins its name, which ends in a version. Default: the resource's name. A change makes a new image. */
  name?: pulumi.Input<string>;
  /** The template's hardware, on Proxmox and HyperCore, which new clones inherit. It changes in place. */
  hardware?: pulumi.Input<HardwareArgs>;
}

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
