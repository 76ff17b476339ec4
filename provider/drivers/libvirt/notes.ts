import type { Begun } from "../contract";
import type { Host } from "./host";
import { NOTES, type Notes, notesOf } from "./metadata";
import type { Domain } from "./observe";
import { sealDevice } from "./passwords";
import { Affect, XmlFlag } from "./rpc/domains";
import { Code, ignoring } from "./rpc/errors";
import { unlistedFor } from "./swaps";
import { isNamedAsClone, isNamedAsDisk } from "./volume-names";
import { parseXml, serialise, set } from "./xml";

// Writes to a domain's notes that leave the rest of its definition alone.

export async function updateNotes(
  { domains }: Host,
  uuid: string,
  update: (notes: Notes) => Notes,
  which: "config" | "live" = "config",
): Promise<void> {
  const notes = notesOf(parseXml(await domains.xml(uuid, which === "live" ? XmlFlag.live : XmlFlag.inactive)));
  const xml = serialise(set(parseXml(`<${NOTES.tag}/>`), {}, JSON.stringify({ ...notes, ...update(notes) })));
  await domains.setMetadata(uuid, NOTES, xml, Affect[which]);
}

/** Adds what the notes lack on a VM that was adopted, or that release 0.1.0 made. */
export async function completeNotes(host: Host, vm: Domain, begun?: Begun): Promise<void> {
  const { uuid, stem, stored, notes, showsPassword } = vm;
  const unnoted = stored.disks
    .flatMap(({ volume }) => volume ?? [])
    .filter((id) => !isNamedAsDisk(stem, id) && !notes.disks?.includes(id));
  const lists = begun && !notes.made ? await listsFor(host, vm, begun) : undefined;
  if (unnoted.length > 0 || lists) {
    await updateNotes(host, uuid, ({ disks }) => ({
      ...lists,
      disks: unnoted.length > 0 ? [...(disks ?? []), ...unnoted] : disks,
    }));
  }

  if (!showsPassword) return;
  const sealed = ({ devices }: Notes): Notes => ({ devices: devices?.map((xml) => sealDevice(xml, uuid)) });
  await updateNotes(host, uuid, sealed);
  if (vm.running) await updateNotes(host, uuid, sealed, "live").catch(ignoring(Code.wrongState));
}

/** Release 0.1.0 kept no lists. Its record reserved the names of the volumes for what it had begun. */
async function listsFor({ storage }: Host, vm: Domain, { creation, swaps }: Begun): Promise<Notes> {
  const isHalfMade = creation && vm.stored.disks.length === 0;
  if (!isHalfMade && swaps.length === 0) return { made: [] };
  const [listed, pools] = [await storage.listAll(), await storage.pools()];
  return {
    made: swaps.flatMap((swap) => unlistedFor(vm, swap, listed, pools) ?? []),
    ...(isHalfMade && { unfinished: listed.filter((id) => isNamedAsClone(vm.stem, id)) }),
  };
}
