import { writeFileSync } from "node:fs";
import path from "node:path";
import { startProxmox } from "../../provider/testing";
import { tinyQcow2 } from "../../test/images/fixtures";
import { guestAddress, guestExec, lab, virsh } from "../../test/lab/libvirt";

/** A hypervisor for the demo to run on. */
export interface Stage {
  introduction: string;
  env: NodeJS.ProcessEnv;
  config: Record<string, string>;
  /** A VM's state, asked of the hypervisor rather than of Pulumi. */
  describe(name: string): Promise<string>;
  close?(): Promise<void>;
}

export async function simulatorStage(scratch: string): Promise<Stage> {
  const sim = await startProxmox();
  const image = path.join(scratch, "disk.qcow2");
  writeFileSync(image, tinyQcow2());
  const { fingerprint, storage, network } = sim;
  return {
    introduction: "The real Pulumi engine, against a Proxmox VE simulator on loopback. No guest runs in a simulator.",
    env: { PROXMOX_VE_ENDPOINT: sim.url, PROXMOX_VE_API_TOKEN: sim.addToken() },
    config: { fingerprint, image, storage, network },
    async describe(name) {
      const { power, running } = sim.vm(name);
      return `the simulator has ${name} ${power}, with cores = ${running?.cores ?? 1}`;
    },
    close: () => sim.close(),
  };
}

export function labStage(): Stage {
  return {
    introduction: "The real Pulumi engine, against a private libvirtd with real guests.",
    env: { LIBVIRT_DEFAULT_URI: lab.uri },
    config: {
      libvirt: "true",
      image: lab.tinyImage,
      storage: lab.pool,
      network: lab.network,
      publicKey: lab.guestKey.publicKey,
    },
    async describe(name) {
      const cpus = await guestExec(await guestAddress(name), "nproc");
      return `virsh has ${name} ${await virsh("domstate", name)}, and nproc inside it says ${cpus}`;
    },
  };
}
