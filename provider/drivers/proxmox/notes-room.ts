// Whether a VM's notes have room for all that an update writes there.
import { deflateRawSync } from "node:zlib";
import type { Problem } from "../../schema/problem";
import { type Change, isSwap, type ObservedVm } from "../model";
import { settingsIn } from "../setting-table";
import { joinNotes, splitNotes } from "./notes";
import { rawConfigs } from "./observe";

const MAX_NOTES = 8192;
/** For a VM that has no record yet. */
const FIRST_RECORD = 600;
/** What any unfinished update adds to the record, and our marks beside it. */
const UPDATE_OVERHEAD = 350;

/** While an update is under way, the record also holds what it takes to undo each change. */
export function crowdedNotes(vm: ObservedVm, changes: Change[]): Problem[] {
  const { stored, record } = vm;
  const noted = changes.map((change) => {
    if (isSwap(change)) return change.swap;
    return change.kind === "setting" && change.key === "description" ? undefined : change;
  });
  const undo = deflateRawSync(JSON.stringify(noted)).toString("base64url");
  // Earlier updates may have left any number of marks.
  const marks = joinNotes({
    ...splitNotes(rawConfigs.get(vm)?.stored.description),
    description: "",
    record: undefined,
  });
  const room = MAX_NOTES - (record?.length ?? FIRST_RECORD) - (marks?.length ?? 0) - UPDATE_OVERHEAD - undo.length;
  // The record is written before a new description is, so it has to fit beside both.
  const texts = [stored.settings.description, settingsIn(changes).description];
  const excess = Math.max(...texts.map((text) => String(text ?? "").length)) - room;
  if (excess <= 0) return [];
  const problem = `the VM's notes leave no room for our record in the ${MAX_NOTES} characters that Proxmox takes`;
  return [{ path: "description", message: `${problem}. Shorten them there by ${excess} characters` }];
}
