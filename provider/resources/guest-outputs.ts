import * as pulumi from "@pulumi/pulumi";
import type { SshArgs } from "./arguments.generated";
import { SteadyResource } from "./base";

/** One of the VM's NICs, with its routable addresses. */
export interface VmInterface {
  /** Lower case, with colons. */
  mac: string;
  /** Static ones first. */
  ipv4: string[];
  /** Static ones first. Link-local ones are left out. */
  ipv6: string[];
}

/** One SSH login, as `@pulumi/command` names its parts. */
export interface Login {
  /** The address to connect to. */
  host: string;
  /** From `guest.port`. */
  port?: number;
  /** From `guest.user`, or else `cloudInit.user`. */
  user?: string;
  /** From `guest.password`. */
  password?: string;
  /** From `guest.privateKey`. */
  privateKey?: string;
  /** From `guest.passphrase`. */
  privateKeyPassword?: string;
  /** From `guest.agent`. */
  agentSocketPath?: string;
  /** From `guest.hostKey`, if that is a public key rather than a fingerprint. */
  hostKey?: string;
}

/** What `command.remote.Command` takes as its `connection`. */
export interface Connection extends Login {
  /** The last jump host. */
  proxy?: Login;
}

export const GUEST_OUTPUTS = ["name", "vmId", "uuid", "node", "powerState", "ipv4", "ipv6", "interfaces"];

type Guest = pulumi.Unwrap<SshArgs>;
const guests = new WeakMap<object, () => pulumi.Output<Guest>>();

export function rememberGuest(resource: object, guest: () => pulumi.Output<Guest>): void {
  guests.set(resource, guest);
}

/** What a `ClonedVm` and a `PowerState` both tell about their VM. */
export abstract class VmResource extends SteadyResource {
  /** Its name on the hypervisor. */
  declare readonly name: pulumi.Output<string>;
  /** Its number on Proxmox, and its UUID elsewhere. */
  declare readonly vmId: pulumi.Output<string>;
  /** Never reused, unlike a name or a number. */
  declare readonly uuid: pulumi.Output<string>;
  /** The node or host that it is on. */
  declare readonly node: pulumi.Output<string>;
  /** `"running"` or `"stopped"`. One whose power is unmanaged may also be `"paused"`, `"stopping"` or `"crashed"`. */
  declare readonly powerState: pulumi.Output<string>;
  /** Its first IPv4 address, or `undefined` if it has none. To be sure of one from DHCP, set `waitFor`. */
  declare readonly ipv4: pulumi.Output<string>;
  /** Its first routable IPv6 address, or `undefined` if it has none. */
  declare readonly ipv6: pulumi.Output<string>;
  /** Each NIC's MAC and addresses. */
  declare readonly interfaces: pulumi.Output<VmInterface[]>;

  /** How to log in to the guest. `command.remote.Command` from `@pulumi/command` takes it as it is. */
  get connection(): pulumi.Output<Connection> {
    const host = this.ipv4.apply((ipv4) => ipv4 ?? this.ipv6);
    const nested = pulumi
      .all([host, guests.get(this)?.()])
      .apply(async ([address, guest = {}]): Promise<pulumi.Output<Connection>> => {
        const { sshBlock } = await import("../schema/ssh.js");
        const hop = sshBlock.safeParse({ jump: guest.jump }).data?.jump?.at(-1);
        const typed = [guest.jump].flat().at(-1);
        const proxy = hop && loginFor(hop.host, typeof typed === "object" ? typed : hop);
        const connection = { ...loginFor(address, guest), ...(proxy && { proxy }) };
        const holdsCredential = [connection, proxy].some(
          (login) => login?.password ?? login?.privateKey ?? login?.privateKeyPassword,
        );
        return holdsCredential ? pulumi.secret(connection) : pulumi.output(connection);
      });
    return pulumi.output(nested);
  }
}

function loginFor(
  host: string,
  { user, port, password, privateKey, passphrase, agent, hostKey }: Omit<Guest, "jump">,
): Login {
  const publicKey = [hostKey].flat().find((key) => key && /^(ssh|ecdsa)-/.test(key.trim()));
  const parts = {
    port: port && Number(port),
    user,
    password,
    privateKey,
    privateKeyPassword: passphrase,
    hostKey: publicKey?.trim(),
  };
  const given = Object.entries({ ...parts, agentSocketPath: typeof agent === "string" ? agent : undefined }).filter(
    ([, value]) => value,
  );
  return { host, ...Object.fromEntries(given) };
}
