import type { Host } from "./host";
import { NOTES, type Notes, notesOf } from "./metadata";
import type { Domain } from "./observe";
import { sealDevice } from "./passwords";
import { Affect, XmlFlag } from "./rpc/domains";
import { Code, ignoring } from "./rpc/errors";
import { isNamedAsDisk } from "./volume-names";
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
export async function completeNotes(host: Host, vm: Domain): Promise<void> {
  const { uuid, stem, stored, notes, showsPassword } = vm;
  const unnoted = stored.disks
    .flatMap(({ volume }) => volume ?? [])
    .filter((id) => !isNamedAsDisk(stem, id) && !notes.disks?.includes(id));
  if (unnoted.length > 0) await updateNotes(host, uuid, ({ disks = [] }) => ({ disks: [...disks, ...unnoted] }));

  if (!showsPassword) return;
  const sealed = ({ devices }: Notes): Notes => ({ devices: devices?.map((xml) => sealDevice(xml, uuid)) });
  await updateNotes(host, uuid, sealed);
  if (vm.running) await updateNotes(host, uuid, sealed, "live").catch(ignoring(Code.wrongState));
}
