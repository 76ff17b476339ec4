// Whether a VM's notes have room for all that an update or a restore writes there.
import { deflateRawSync } from "node:zlib";
import type { Problem } from "../../schema/problem";
import { type Change, isSwap, type ObservedVm, type Settings } from "../model";
import { settingsIn } from "../setting-table";
import { joinNotes, splitNotes } from "./notes";
import { rawConfigs } from "./observe";

const MAX_NOTES = 8192;
/** For a VM that has no record yet. */
const FIRST_RECORD = 600;
/** What any unfinished update adds to the record, and our marks beside it. */
const UPDATE_OVERHEAD = 350;
/** A restore also notes the disks that it displaces, and the source of the one that comes back. */
const RESTORE_OVERHEAD = 400;

/** While an update is under way, the record also holds what it takes to undo each change. */
export function crowdedNotes(vm: ObservedVm, changes: Change[]): Problem[] {
  const noted = changes.map((change) => {
    if (isSwap(change)) return change.swap;
    return change.kind === "setting" && change.key === "description" ? undefined : change;
  });
  const undo = deflateRawSync(JSON.stringify(noted)).toString("base64url");
  return crowding(vm, undo.length, settingsIn(changes).description);
}

export function crowdedForRestore(vm: ObservedVm): string | undefined {
  const [problem] = crowding(vm, RESTORE_OVERHEAD);
  return problem && `It can't be restored while ${problem.message}`;
}

function crowding(vm: ObservedVm, growth: number, newDescription?: Settings[string]): Problem[] {
  const { stored, record } = vm;
  // Earlier updates may have left any number of marks.
  const marks = joinNotes({
    ...splitNotes(rawConfigs.get(vm)?.stored.description),
    description: "",
    record: undefined,
  });
  const room = MAX_NOTES - (record?.length ?? FIRST_RECORD) - (marks?.length ?? 0) - UPDATE_OVERHEAD - growth;
  // The record is written before a new description is, so it has to fit beside both.
  const texts = [stored.settings.description, newDescription];
  const excess = Math.max(...texts.map((text) => String(text ?? "").length)) - room;
  if (excess <= 0) return [];
  const problem = `the VM's notes leave no room for our record in the ${MAX_NOTES} characters that Proxmox takes`;
  return [{ path: "description", message: `${problem}. Shorten them there by ${excess} characters` }];
}
