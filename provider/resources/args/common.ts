import type { Input } from "@pulumi/pulumi";

/** A number and a unit, always binary: `"512MiB"`, `"8GiB"`, `"1.5T"`. `G`, `GB` and `GiB` are equal. */
export type Size = string;

/** Such as `"90s"`, `"5m"` or `"1h30m"`. */
export type Duration = string;

/** One value or a list of them. */
export type OneOrMore<T> = Input<T | Input<T>[]>;

/** One SSH login. Whatever is left out comes from your ssh config, as it does for `ssh`. */
export interface SshLogin {
  /** The account to log in as. */
  user?: Input<string>;
  /** Default: 22. */
  port?: Input<number>;
  /** The key's text, not its path. Default: your agent, and your usual key files. Kept secret. */
  privateKey?: Input<string>;
  /** Unlocks `privateKey`. Kept secret. */
  passphrase?: Input<string>;
  /** For a login by password. Kept secret. */
  password?: Input<string>;
  /** An agent's socket, or `false` for none. Default: the agent that `ssh` would use. */
  agent?: Input<boolean | string>;
  /** The server's public key, or its `SHA256:` fingerprint. Default: your `known_hosts`; for a guest, any key. */
  hostKey?: OneOrMore<string>;
}

/** A host to go through. */
export interface JumpHost extends SshLogin {
  /** Its name, address or alias. */
  host: Input<string>;
}

/** How to reach a machine over SSH. */
export interface SshArgs extends SshLogin {
  /** The hosts to go through, first hop first, as `"user@host:port"` or in full. Default: your config's `ProxyJump`. */
  jump?: OneOrMore<string | JumpHost>;
  /** As `ssh -F`. Default: `~/.ssh/config`. */
  configFile?: Input<string>;
  /** Replaces your own and the system's `known_hosts`. */
  knownHostsFile?: Input<string>;
}

/** How a VM is taken down. */
export interface ShutdownArgs {
  /** How long the guest gets. The request is repeated until then. Default: `"3m"`. */
  timeout?: Input<Duration>;
  /** Whether to cut the power at the deadline, which is always reported. Default: `true`. */
  force?: Input<boolean>;
}

/** What "ready" means after each start. All that is given has to hold. */
export interface WaitForArgs {
  /** It has a routable address, or one of this family. */
  ip?: Input<boolean | "ipv4" | "ipv6">;
  /** This TCP port accepts a connection. */
  port?: Input<number>;
  /** `guest` can log in. */
  ssh?: Input<boolean>;
  /** cloud-init has finished, with no error. It is checked over SSH. */
  cloudInit?: Input<boolean>;
  /** This shell command, run in the guest over SSH, exits with 0. It is repeated until it does. */
  command?: Input<string>;
  /** Default: `"5m"`. */
  timeout?: Input<Duration>;
}

/** Makes VMs restart in turn. */
export interface RestartGroupArgs {
  /** The members of one group give the same name, in one stack. */
  name: Input<string>;
  /** How many may be down at once, counting those that are down already. Default: 1. */
  maxUnavailable?: Input<number>;
  /** A local command to run before the stop. It gets `STEADYVM_NAME`, `STEADYVM_ID`, `STEADYVM_IPV4` and `STEADYVM_IPV6`. */
  drain?: Input<string>;
  /** A local command to run after the start, with the same variables. It is repeated until it exits with 0. */
  healthy?: Input<string>;
  /** For each of the two commands. Default: `"10m"`. */
  timeout?: Input<Duration>;
}

/** How a VM is stopped, and when it counts as back. A change to any of these touches no VM. */
export interface LifecycleArgs {
  /** How it is taken down. Default: three minutes for the guest, then by force. */
  shutdown?: Input<ShutdownArgs>;
  /** What "ready" means after each start. Default: the hypervisor says that it runs. */
  waitFor?: Input<WaitForArgs>;
  /** How `waitFor` and `connection` log in. The user defaults to `cloudInit.user`. */
  guest?: Input<SshArgs>;
  /** Restart in turn with the other members, each ready before the next. It needs `waitFor` or `healthy`. */
  restartGroup?: Input<RestartGroupArgs>;
}
