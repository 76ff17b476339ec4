import type { Reporter } from "../contract";
import { diskAddress, type Leftover, type RestoreChange } from "../model";
import { keyOf, ownerOf, parseProperties, printProperties, UNUSED_KEY, volumeIn } from "./config";
import { isDetached } from "./delivery";
import { printDisk } from "./devices";
import type { Editor } from "./editor";
import { listedVolume } from "./files";
import { joinNotes } from "./notes";

/*
 * The disk that a reimage made, once that reimage is undone. A rollback erases it at once. If it may hold data, a
 * snapshot has it or the run dies, a mark in the notes remembers it. Its name goes to the next new disk once it is
 * erased, so the proof is its `ctime`, which a later volume can't have. LVM keeps that for good, a file gets a new one
 * with each write, and ZFS gives none. Only the run that detached it needs no such proof. Without one, the disk stays.
 */

/** Releases 0.1.0 and 0.2.0 noted neither `generation` nor `ctime`. */
interface Mark {
  text: string;
  volume: string;
  generation?: string;
  ctime?: string;
}

function marksOn({ notes }: Editor): Mark[] {
  return (notes.toErase ?? []).map((text) => {
    const { "": volume = "", generation, ctime } = parseProperties(text);
    return { text, volume, generation, ctime };
  });
}

export function marksOf(editor: Editor, leftover: Leftover): Mark[] {
  if ("disk" in leftover || leftover.swap.part !== "boot") return [];
  const { swap } = leftover;
  return marksOn(editor).filter(({ generation }) =>
    generation ? Number(generation) === swap.generation : !swap.accepted,
  );
}

/** The VM's notes with no mark for this volume, or with `mark` as its only one. */
function notesMarking(editor: Editor, volume: string, mark?: string): string | undefined {
  const others = marksOn(editor).flatMap((each) => (each.volume === volume ? [] : each.text));
  return joinNotes({ ...editor.notes, toErase: mark ? [...others, mark] : others });
}

/** One write puts the old disk back in the slot, and marks the new one. */
export async function restoreBootDisk(editor: Editor, { swap, mayHoldData }: RestoreChange): Promise<void> {
  const { disk, previous, generation } = swap;
  if (!disk || !previous || !isDetached(editor, previous)) return;
  const key = diskAddress(disk);
  const restored = { [key]: printDisk(disk, previous) };
  const volume = volumeIn(editor.current, key);
  if (!volume || ownerOf(volume) !== editor.vm.vmId) return editor.write(restored);

  // The VM is off, and must not stay so for want of a list.
  const listed = await listedVolume(editor.cluster, editor.vm, volume).catch(() => undefined);
  const mark = printProperties({ "": volume, generation: String(generation), ctime: listed?.ctime?.toString() });
  await editor.write({ ...restored, description: notesMarking(editor, volume, mark) });
  if (mayHoldData) return void editor.cluster.ownMarks.add(mark);
  await editor.erase(volume);
  await unmarkIfErased(editor, volume);
}

export function mayBeProven(editor: Editor, { text, volume, ctime }: Mark): boolean {
  return (ctime !== undefined || editor.cluster.ownMarks.has(text)) && !editor.isAttached(volume);
}

/** Whether the volume is in no drive, and is still the one that was marked. */
export async function isProven(editor: Editor, mark: Mark): Promise<boolean> {
  const { text, volume, ctime } = mark;
  if (!mayBeProven(editor, mark)) return false;
  if (editor.cluster.ownMarks.has(text)) return true;
  return (await listedVolume(editor.cluster, editor.vm, volume))?.ctime === Number(ctime);
}

/** The mark stays for as long as a snapshot holds the volume. */
export async function unmarkIfErased(editor: Editor, volume: string): Promise<void> {
  if (!keyOf(editor.current, volume, UNUSED_KEY)) await editor.write({ description: notesMarking(editor, volume) });
}

/** Lets go of a volume that has gone, is in a drive again, or may be someone else's. */
export async function giveUpMarked(editor: Editor, volume: string, reporter?: Reporter): Promise<void> {
  const { cluster, vm, current } = editor;
  if (!editor.isAttached(volume) && (keyOf(current, volume, UNUSED_KEY) ?? (await listedVolume(cluster, vm, volume))))
    reporter?.warn(
      `left ${volume}. A reimage that was undone made a disk of that name, but nothing proves that this is the same one. Remove it by hand if nobody needs it.`,
    );
  await editor.write({ description: notesMarking(editor, volume) });
}
