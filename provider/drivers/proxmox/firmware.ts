import { MIB } from "../../schema/scalars";
import type { Settings } from "../model";
import { type Config, hasEnrolledKeys, keyOf, parseProperties, UNUSED_KEY, volumeIn } from "./config";
import type { Editor } from "./editor";
import { sizeOf } from "./files";
import { joinNotes } from "./notes";

// The volumes that hold UEFI variables and a TPM's state. None is erased before its VM, so that going back loses no key.

/** The size of a TPM's state. UEFI variables take less, unless their storage rounds that up. */
const LARGEST = 4 * MIB;

/** The key of a volume that we detached. Its name may have been used again since, so its size has to fit too. */
async function keyOfDetached(
  { cluster, vm, current }: Editor,
  volume: string | undefined,
): Promise<string | undefined> {
  const key = volume && keyOf(current, volume, UNUSED_KEY);
  if (!key) return undefined;
  const size = await sizeOf(cluster, vm.node, volume);
  return size !== undefined && size <= LARGEST ? key : undefined;
}

/** A mark is a volume, or a drive's whole value. */
function markedVolume(mark: string): string | undefined {
  return parseProperties(mark)[""];
}

function withMark(marks: string[] = [], mark: string | undefined): string[] {
  return mark ? [...marks.filter((each) => markedVolume(each) !== markedVolume(mark)), mark] : marks;
}

async function lastDetached(editor: Editor, marks: string[] = []): Promise<string | undefined> {
  for (const mark of [...marks].reverse()) if (await keyOfDetached(editor, markedVolume(mark))) return mark;
  return undefined;
}

/** The keys under which the VM lists those that we have detached. */
export async function detachedFirmwareVolumes(editor: Editor): Promise<(string | undefined)[]> {
  const { tpm = [], efi = [] } = editor.notes;
  return Promise.all([...tpm, ...efi].map((mark) => keyOfDetached(editor, markedVolume(mark))));
}

/** Notes those that going back to `snapshot` detaches, so that they still go with the VM. */
export async function noteFirmwareLeaving(editor: Editor, snapshot: Config): Promise<void> {
  const { current, notes } = editor;
  const leaves = (key: string): boolean => Boolean(current[key]) && volumeIn(current, key) !== volumeIn(snapshot, key);
  if (!leaves("efidisk0") && !leaves("tpmstate0")) return;
  const efi = leaves("efidisk0") ? withMark(notes.efi, current.efidisk0) : notes.efi;
  const tpm = leaves("tpmstate0") ? withMark(notes.tpm, volumeIn(current, "tpmstate0")) : notes.tpm;
  await editor.write({ description: joinNotes({ ...notes, efi, tpm }) });
}

export async function firmwareEdits(
  editor: Editor,
  settings: Settings,
  storage: () => Promise<string>,
): Promise<Config> {
  const { stored, current } = editor;
  const notes = { ...editor.notes };
  const edits: Config = {};

  const isUefi = settings.firmware ? settings.firmware === "uefi" : stored.bios === "ovmf";
  const isSecure = Boolean(settings.secureBoot ?? hasEnrolledKeys(stored.efidisk0));
  const needsVariables = stored.efidisk0
    ? isSecure !== hasEnrolledKeys(stored.efidisk0)
    : (settings.firmware ?? isSecure);
  if (isUefi && needsVariables) {
    // The option only says how a new volume begins, so the other kind of variables takes another volume.
    const fitting = notes.efi?.filter((drive) => hasEnrolledKeys(drive) === isSecure);
    const kept = await lastDetached(editor, fitting);
    edits.efidisk0 = kept ?? `${await storage()}:1,efitype=4m${isSecure ? ",pre-enrolled-keys=1" : ""}`;
    notes.efi = withMark(notes.efi, stored.efidisk0);
  }
  if (settings.tpm === false && stored.tpmstate0) {
    edits.tpmstate0 = undefined;
    notes.tpm = withMark(notes.tpm, volumeIn(stored, "tpmstate0"));
  }
  if (settings.tpm && !stored.tpmstate0) {
    const volume = (await lastDetached(editor, notes.tpm)) ?? `${await storage()}:1`;
    // A removal that was only staged is withdrawn.
    edits.tpmstate0 = current.tpmstate0 ?? `${volume},version=v2.0`;
  }
  return Object.keys(edits).length > 0 ? { ...edits, description: joinNotes(notes) } : {};
}
