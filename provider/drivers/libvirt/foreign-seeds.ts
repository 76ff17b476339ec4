import { cdElements, ownSeedElement, sourceOf } from "./devices";
import type { Host } from "./host";
import { ignoringRefusal } from "./rpc/errors";
import { poolOf } from "./storage";
import { type Element, read } from "./xml";

/** Where ISO 9660 keeps a disc's label. */
const LABEL = { offset: 16 * 2048 + 40, length: 32 };
/** For a disc that we may not read, as on a read-only connection. */
const USUAL_NAMES = /(seed|cidata|cloud-?init|commoninit)[^/]*$/i;

/**
 * The drive, as in "hdd", that holds a cloud-init seed from another tool. A guest would otherwise find it beside ours.
 * Like cloud-init, this goes by the disc's label.
 */
export async function findForeignSeed(host: Host, domain: Element): Promise<string | undefined> {
  if (ownSeedElement(domain)) return undefined;
  for (const cd of cdElements(domain)) {
    const volume = sourceOf(cd, await host.storage.pools());
    const drive = read(cd, "target@dev");
    if (!volume || !drive) continue;
    const label = await labelOf(host, read(domain, "uuid") ?? "", read(cd, "source@file") ?? drive, volume);
    if (label === undefined ? USUAL_NAMES.test(volume) : /^cidata[ \0]*$/i.test(label)) return drive;
  }
  return undefined;
}

async function labelOf(host: Host, uuid: string, disk: string, volume: string): Promise<string | undefined> {
  // Reading through the domain works for files outside the pools. The pool can read files that QEMU's user can't open.
  const bytes =
    (await host.domains.peek(uuid, disk, LABEL).catch(ignoringRefusal)) ??
    (poolOf(volume) ? await host.storage.read(volume, LABEL).catch(ignoringRefusal) : undefined);
  return bytes?.toString("latin1");
}
