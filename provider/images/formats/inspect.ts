import { compressionOf } from "../compression";
import { formatBytes, MAX_IMAGE_LENGTH, MAX_VIRTUAL_SIZE } from "../limits";
import type { Lookahead } from "../lookahead";
import { BadImage, CONVERT_COMMAND } from "../origin";
import type { ImageKind } from "../types";
import { cdLayout, isCd } from "./cd";
import { hasText, type Layout, notSelfContained, SECTOR, SNIFF_LENGTH, TAIL_LENGTH } from "./layout";
import { inspectQcow2 } from "./qcow2";
import { inspectDynamicVhd, rawLayout, VHD_MAGIC } from "./vhd";
import { inspectVhdx } from "./vhdx";
import { inspectVmdk, VMDK_MAGIC } from "./vmdk";

const INSPECTORS: [magic: string, inspect: (head: Lookahead) => Promise<Layout>][] = [
  ["QFI\xfb", inspectQcow2],
  [VMDK_MAGIC, inspectVmdk],
  [VHD_MAGIC, inspectDynamicVhd],
  ["vhdxfile", inspectVhdx],
];

const CONVERT = `Convert it with ${CONVERT_COMMAND}.`;
const EXTRACT = "Extract the image from it and import that.";
const REPACK = "Unpack it, or compress it with xz, gzip, zstd or bzip2.";

/** Raw has no signature, so each of these would pass for it. A hypervisor that guesses formats might know better. */
const LOOKALIKES: [offset: number, magic: string, what: string, advice: string][] = [
  [0, "QED\0", "a QED image, which can name a backing file", CONVERT],
  [0, "COWD", "an ESX sparse VMDK, which can name a parent disk", CONVERT],
  [64, "\x7f\x10\xda\xbe", "a VirtualBox VDI image", CONVERT],
  [0, "WithoutFreeSpace", "a Parallels image", CONVERT],
  [0, "WithouFreSpacExt", "a Parallels image", CONVERT],
  [0, "Bochs Virtual HD Image", "a Bochs image", CONVERT],
  [0, "LUKS\xba\xbe", "encrypted with LUKS", "Import a decrypted copy."],
  [0, "VMA\0", "a Proxmox backup", EXTRACT],
  [257, "ustar", "a tar archive or an OVA inside an archive", EXTRACT],
  [0, "PK\x03\x04", "a zip archive inside an archive", EXTRACT],
  [0, "7z\xbc\xaf\x27\x1c", "a 7z archive", EXTRACT],
  [0, "Rar!\x1a\x07", "a RAR archive", EXTRACT],
  [0, "\x04\x22\x4d\x18", "compressed with lz4", REPACK],
  [0, "\x89LZO", "compressed with lzop", REPACK],
];
const BOOT_SIGNATURE = { offset: 510, magic: "\x55\xaa" };

export const NOUNS: Record<ImageKind, string> = { disk: "disk", iso: "CD image" };

const inspectorOf = (start: Buffer): ((head: Lookahead) => Promise<Layout>) | undefined =>
  INSPECTORS.find(([magic]) => hasText(start, 0, magic))?.[1];

/** A raw disk has one only if it has a partition table or can boot. */
export function hasDiskSignature(start: Buffer): boolean {
  return inspectorOf(start) !== undefined || hasText(start, BOOT_SIGNATURE.offset, BOOT_SIGNATURE.magic);
}

function refuseLookalikes(start: Buffer, noun: string): void {
  if (start.length === 0) throw new BadImage("is empty.");
  if (compressionOf(start)) throw new BadImage("is compressed twice. Unpack it once and import the result.");
  for (const [offset, magic, what, advice] of LOOKALIKES) {
    if (hasText(start, offset, magic)) throw new BadImage(`is ${what}. ${advice}`);
  }

  // The decoder drops a byte order mark.
  const text = new TextDecoder().decode(start.subarray(0, 4 * SECTOR));
  if (/^(# Disk DescriptorFile|version=[123]\r?$|createType=)/m.test(text)) {
    throw notSelfContained("is a VMDK descriptor, whose extents are in other files");
  }
  if (/^\s*<(!doctype|!--|\?xml|html|head|body)/i.test(text)) {
    throw new BadImage(
      `is a web page or XML, not a ${noun}. Use the direct link to the file, one that needs no login.`,
    );
  }
  if (text.startsWith("version https://git-lfs")) {
    throw new BadImage("is a Git LFS pointer, not the file that it stands for. Run `git lfs pull` in its repository.");
  }
  if (/^[\t\n\r -~]*$/.test(text)) throw new BadImage(`is text, not a ${noun}. Check that it is the right file.`);
  if (start.length < SECTOR) throw new BadImage(`is only ${start.length} bytes long, too short for a ${noun}.`);
}

function inspectCd(start: Buffer): Layout {
  // A CD's first sectors are free for any use, and a hypervisor that guesses formats would go by a disk's header there.
  const imitates = inspectorOf(start) ?? LOOKALIKES.find(([offset, magic]) => hasText(start, offset, magic));
  if (isCd(start) && !imitates) return cdLayout(start);
  if (hasDiskSignature(start)) throw new BadImage('is a disk image, not a CD image. Leave out `as: "iso"`.');
  refuseLookalikes(start, NOUNS.iso);
  throw new BadImage(
    "is not a CD image: it has neither an ISO 9660 nor a UDF file system. Check that it is the right file.",
  );
}

/** Tells the format from the content, and refuses what is not of the wanted kind or depends on another file. */
export async function inspect(head: Lookahead, wanted: ImageKind = "disk"): Promise<Layout> {
  const start = await head.read(0, SNIFF_LENGTH);
  if (wanted === "iso") return inspectCd(start);
  const inspector = inspectorOf(start);
  if (!inspector) {
    if (isCd(start)) {
      throw new BadImage(
        'is an ISO (a CD image, such as an installer), not a disk. Import it with `as: "iso"`, and attach it as a CD.',
      );
    }
    refuseLookalikes(start, NOUNS.disk);
    return rawLayout;
  }
  const layout = await inspector(head);
  if (!layout.virtualSize) throw new BadImage("declares a disk of no size.");
  if (layout.virtualSize > MAX_VIRTUAL_SIZE) {
    throw new BadImage(`declares a disk larger than the limit of ${formatBytes(MAX_VIRTUAL_SIZE)}.`);
  }
  return layout;
}

export function requireLengthWithinLimit(length: number): void {
  if (length > MAX_IMAGE_LENGTH) throw new BadImage(`is larger than the limit of ${formatBytes(MAX_IMAGE_LENGTH)}.`);
}

/** Passes an image on, holding back its end until the source has ended well and the last checks have passed. */
export async function* checkedToEnd(layout: Layout, chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let length = 0;
  let held: Buffer = Buffer.alloc(0);
  for await (const chunk of chunks) {
    layout.watch?.(chunk, length);
    length += chunk.length;
    requireLengthWithinLimit(length);
    if (chunk.length < TAIL_LENGTH) {
      if (held.length > TAIL_LENGTH) yield held.subarray(0, -TAIL_LENGTH);
      held = Buffer.concat([held.subarray(-TAIL_LENGTH), chunk]);
    } else {
      if (held.length > 0) yield held;
      held = chunk;
    }
  }
  const end = { length, tail: held.subarray(-TAIL_LENGTH) };
  layout.checkEnd?.(end);
  yield held.subarray(0, held.length - (layout.trailerLength?.(end) ?? 0));
}
