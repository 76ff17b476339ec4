import type * as pulumi from "@pulumi/pulumi";
import { SteadyResource } from "./base";
import type { Hypervisor } from "./hypervisors";

/** One role for a token. */
export interface PermissionArgs {
  /** Where it applies on Proxmox, such as `"/vms"`. Default: `"/"`. */
  path?: pulumi.Input<string>;
  /** Such as `"PVEAuditor"` on Proxmox, or `"Read"` on HyperCore. */
  role: pulumi.Input<string>;
  /** Whether it also applies below `path`, on Proxmox. Default: `true`. */
  propagate?: pulumi.Input<boolean>;
}

/** A token's arguments. A rotation makes the new token first, under a suffixed name, and revokes the old one last. */
export interface ApiTokenArgs {
  /** What `proxmox()` or `hypercore()` returned. A change touches no token. */
  hypervisor: pulumi.Input<Hypervisor>;
  /** The Proxmox user that it belongs to, as `"name@realm"`. Default: the one that logs in. A change rotates it. */
  user?: pulumi.Input<string>;
  /** On HyperCore, the name of the user that is made. Default: the resource's name. A change rotates it. */
  name?: pulumi.Input<string>;
  /** Default: none. Changes in place. */
  comment?: pulumi.Input<string>;
  /** On Proxmox, a date such as `"2030-01-31"`, in UTC unless it names a zone. Default: never. Changes in place. */
  expires?: pulumi.Input<string | Date>;
  /** On Proxmox, whether it has only its own `permissions` rather than all its user's. Default: `true`. Changes in place. */
  privilegeSeparation?: pulumi.Input<boolean>;
  /** Its roles. Those that others granted are left alone. Default: none. Changes in place. */
  permissions?: pulumi.Input<pulumi.Input<PermissionArgs>[]>;
  /** Any values. A change to them rotates it. Default: none. */
  rotateOn?: pulumi.Input<unknown>;
}

/** A credential for a program: an API token on Proxmox, and a dedicated user with a generated password on HyperCore. */
export class ApiToken extends SteadyResource {
  /** `user@realm!name` on Proxmox. On HyperCore, the `username` to pass to `hypercore()`. */
  declare readonly tokenId: pulumi.Output<string>;
  /** The token's value. On HyperCore, the `password` to pass to `hypercore()`. A secret. */
  declare readonly secret: pulumi.Output<string>;
  /** The `token` to pass to `proxmox()`. On HyperCore, `username:password`. A secret. */
  declare readonly token: pulumi.Output<string>;

  constructor(name: string, args: ApiTokenArgs, options: pulumi.CustomResourceOptions = {}) {
    super({
      kind: "apiToken",
      name,
      args,
      options,
      outputs: ["tokenId", "secret", "token"],
      secretOutputs: ["secret", "token"],
    });
  }
}
