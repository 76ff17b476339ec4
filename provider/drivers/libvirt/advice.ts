import { shellQuote } from "../../transport/ssh/quote";

// The commands that messages tell people to run. test/libvirt/advice.test.ts takes each from its message, and runs it.

interface Startable {
  kind: "pool" | "net";
  name: string;
}

interface Merge {
  uuid: string;
  isOff: boolean;
  /** For each disk: its name, as in "vda", and the path of the volume to merge its overlays into. */
  commits: { target: string; base: string }[];
  snapshots: string[];
}

export class Advice {
  /** `uri` is what the host itself calls the daemon. Without it, an ordinary user's virsh picks their session. */
  constructor(private readonly uri: string) {}

  makeDefaultPool(): string {
    const folder = this.uri.endsWith("session") ? '"$HOME"/.local/share/libvirt/images' : "/var/lib/libvirt/images";
    return this.run(
      `pool-define-as default dir --target ${folder}`,
      "pool-start default --build",
      "pool-autostart default",
    );
  }

  start({ kind, name }: Startable): string {
    const which = `${kind === "net" ? "--network" : "--pool"} ${word(name)}`;
    return this.run(`${kind}-start ${which}`, `${kind}-autostart ${which}`);
  }

  define(uuid: string): string {
    return this.run(`dumpxml ${uuid} --inactive --security-info | virsh -c ${word(this.uri)} define /dev/stdin`);
  }

  /** Without `--base`, libvirt commits into the bottom of the chain: the image that other VMs share. */
  mergeSnapshots({ uuid, isOff, commits, snapshots }: Merge): string {
    const merge = commits.map(
      ({ target, base }) => `blockcommit ${uuid} ${word(target)} --base ${word(base)} --active --pivot --delete`,
    );
    // libvirt would go on offering these snapshots, and a revert would put old memory on new disks.
    const forget = snapshots.map((name) => `snapshot-delete ${uuid} --snapshotname ${word(name)} --metadata`);
    // A commit needs a QEMU process. Started paused, the guest never runs.
    return this.run(...(isOff ? [`start ${uuid} --paused`, ...merge, `destroy ${uuid}`] : merge), ...forget);
  }

  private run(...commands: string[]): string {
    return `run \`${commands.map((each) => `virsh -c ${word(this.uri)} ${each}`).join(" && ")}\` on the host`;
  }
}

function word(text: string): string {
  return /^[\w./:-]+$/.test(text) ? text : shellQuote(text);
}
