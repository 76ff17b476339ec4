import { execFileSync } from "node:child_process";
import { mkdtempSync, writeFileSync } from "node:fs";
import path from "node:path";
import { createPool, lab, virsh } from "./libvirt";

export interface GuestOptions {
  image?: string;
  cpus?: number;
  memoryMiB?: number;
  /** Lines to add to the cloud-config, such as "# lab:no-acpi". */
  userData?: string;
}

/** Defines a stopped VM the way an administrator would, without the library. It accepts `lab.guestKey`. */
export async function defineGuest(name: string, options: GuestOptions = {}) {
  const { image = lab.tinyImage, cpus = 1, memoryMiB = 128, userData = "" } = options;
  const pool = await createPool();
  const disk = await pool.add(image, `${name}.qcow2`);

  const cwd = mkdtempSync(path.join(lab.dir, "guest-"));
  const write = (file: string, text: string) => writeFileSync(path.join(cwd, file), text);
  write("meta-data", `instance-id: ${name}\nlocal-hostname: ${name}\n`);
  write("user-data", `#cloud-config\nssh_authorized_keys: [${lab.guestKey.publicKey}]\n${userData}\n`);
  execFileSync("genisoimage", ["-quiet", "-J", "-V", "cidata", "-o", "seed.iso", "meta-data", "user-data"], { cwd });
  const seed = await pool.add(path.join(cwd, "seed.iso"));

  write(
    "domain.xml",
    `<domain type="qemu">
      <name>${name}</name>
      <memory unit="MiB">${memoryMiB}</memory>
      <vcpu current="${cpus}">4</vcpu>
      <os><type arch="x86_64" machine="pc">hvm</type></os>
      <features><acpi/></features>
      <devices>
        <disk type="file">
          <driver type="qcow2"/><source file="${disk}"/><target dev="vda" bus="virtio"/>
        </disk>
        <controller type="scsi" model="virtio-scsi"/>
        <disk type="file" device="cdrom"><source file="${seed}"/><target dev="sda" bus="scsi"/></disk>
        <interface type="network"><source network="${lab.network}"/><model type="virtio"/></interface>
        <channel type="unix"><target type="virtio" name="org.qemu.guest_agent.0"/></channel>
        <serial type="file"><source path="${pool.dir}.console"/></serial>
        <rng model="virtio"><backend model="random">/dev/urandom</backend></rng>
      </devices>
    </domain>`,
  );
  await virsh("define", path.join(cwd, "domain.xml"));
  return { pool, disk };
}
