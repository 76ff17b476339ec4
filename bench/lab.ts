import { lab, type Pool, virsh } from "../test/lab/libvirt";
import type { Place } from "./stacks";

/** Tiny guests that count as ready once root can log in. */
export function realGuests(pool: Pool, uri = lab.uri): Place {
  return {
    hypervisor: `libvirt({ uri: "${uri}" })`,
    image: { path: lab.tinyImage, storage: pool.name },
    vm: {
      libvirt: { type: "qemu", machine: "pc" },
      disks: { boot: { size: "10GiB" } },
      nics: [{ network: lab.network }],
      cloudInit: { user: "root", sshKeys: lab.guestKey.publicKey },
      guest: { privateKey: lab.guestKey.privateKey },
      waitFor: { port: 22, ssh: true },
    },
  };
}

export async function removeDomains(): Promise<void> {
  const names = async (...which: string[]) => (await virsh("list", "--name", ...which)).split("\n").filter(Boolean);
  const commands = [
    ...(await names()).map((name) => `destroy ${name}`),
    ...(await names("--all")).map((name) => `undefine ${name} --snapshots-metadata`),
  ];
  if (commands.length > 0) await virsh(commands.join(";"));
}
