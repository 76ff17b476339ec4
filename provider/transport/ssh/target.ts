/** Where and how to log in. What is set here wins over the user's ssh config. */
export interface SshTarget {
  /** A name, an address, or an alias from the ssh config. */
  host: string;
  user?: string;
  port?: number;
  /** The key's text, not its path. */
  privateKey?: string;
  passphrase?: string;
  /** The agent's socket, or false to use none. */
  agent?: string | false;
  password?: string;
  /** "SHA256:<base64 without padding>". Any one may match, and known_hosts can then only revoke. */
  hostKey?: string[];
  /** First hop first. */
  jump?: SshTarget[];
  /** Only for a new guest, whose key nobody can know yet. Jump hosts are still verified. */
  trustAnyHostKey?: boolean;
  /** As `ssh -F`. Jump hosts inherit it. */
  configFile?: string;
  /** Replaces the user's and the system's files. Jump hosts inherit it. */
  knownHostsFile?: string;
}

/** One login on the way to a target, with the ssh config applied. */
export interface Hop {
  target: SshTarget;
  /** Names the hop in messages. */
  label: string;
  hostName: string;
  port: number;
  user: string;
  identityFiles: string[];
  identitiesOnly: boolean;
  agent?: string;
  proxyCommand?: string;
  connectTimeout: number;
  hostKeyAlias?: string;
  userKnownHosts: string[];
  globalKnownHosts: string[];
  hashKnownHosts: boolean;
  hostKeyChecking: "strict" | "accept-new" | "off";
}
