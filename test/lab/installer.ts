import { execFileSync } from "node:child_process";
import { copyFileSync, mkdtempSync, writeFileSync } from "node:fs";
import path from "node:path";
import { lab } from "./libvirt";

/** The tiny guest as a bootable ISO. It gives the file's path. */
export function installerIso(): string {
  const dir = mkdtempSync(path.join(lab.dir, "iso"));
  const run = (program: string, ...args: string[]) => execFileSync(program, args, { cwd: dir });
  run("qemu-img", "convert", "-O", "raw", lab.tinyImage, "../tiny.raw");
  run("mcopy", "-i", "../tiny.raw", "::vmlinuz", "::initrd", "::syslinux.cfg", ".");
  for (const file of ["/usr/lib/ISOLINUX/isolinux.bin", "/usr/lib/syslinux/modules/bios/ldlinux.c32"])
    copyFileSync(file, path.join(dir, path.basename(file)));
  writeFileSync(path.join(dir, "label"), "the installer");
  run(
    "genisoimage",
    "-quiet",
    "-J",
    "-o",
    `${dir}.iso`,
    "-b",
    "isolinux.bin",
    "-no-emul-boot",
    "-boot-load-size",
    "4",
    "-boot-info-table",
    ".",
  );
  return `${dir}.iso`;
}
