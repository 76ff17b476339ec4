import type * as pulumi from "@pulumi/pulumi";
import type { ApiTokenArgs } from "./arguments.generated";
import { SteadyResource } from "./base";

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
