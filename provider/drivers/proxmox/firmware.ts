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

/** The keys under which the VM lists those that we have detached. */
export async function detachedFirmwareVolumes(editor: Editor): Promise<(string | undefined)[]> {
  const { tpm, efi } = editor.notes;
  return Promise.all([tpm, parseProperties(efi)[""]].map((volume) => keyOfDetached(editor, volume)));
}

/** Notes those that going back to `snapshot` detaches, so that they still go with the VM. */
export async function noteFirmwareLeaving(editor: Editor, snapshot: Config): Promise<void> {
  const { current, notes } = editor;
  const leaves = (key: string): boolean => Boolean(current[key]) && volumeIn(current, key) !== volumeIn(snapshot, key);
  if (!leaves("efidisk0") && !leaves("tpmstate0")) return;
  const efi = leaves("efidisk0") ? current.efidisk0 : notes.efi;
  const tpm = leaves("tpmstate0") ? volumeIn(current, "tpmstate0") : notes.tpm;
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
    const isKept =
      hasEnrolledKeys(notes.efi) === isSecure && (await keyOfDetached(editor, parseProperties(notes.efi)[""]));
    edits.efidisk0 = isKept ? notes.efi : `${await storage()}:1,efitype=4m${isSecure ? ",pre-enrolled-keys=1" : ""}`;
    notes.efi = stored.efidisk0;
  }
  if (settings.tpm === false && stored.tpmstate0) {
    edits.tpmstate0 = undefined;
    notes.tpm = volumeIn(stored, "tpmstate0");
  }
  if (settings.tpm && !stored.tpmstate0) {
    const volume = (await keyOfDetached(editor, notes.tpm)) ? notes.tpm : `${await storage()}:1`;
    // A removal that was only staged is withdrawn.
    edits.tpmstate0 = current.tpmstate0 ?? `${volume},version=v2.0`;
    notes.tpm = undefined;
  }
  return Object.keys(edits).length > 0 ? { ...edits, description: joinNotes(notes) } : {};
}
