import { type FailureKind, SteadyError } from "../../errors";
import type { HttpReply } from "../../transport/http";
import { ERROR } from "./replies";

/** An error from Proxmox. Nearly all have the status 500, so only its own text, `said`, tells the cause. */
export class ProxmoxError extends SteadyError {
  constructor(
    kind: FailureKind,
    message: string,
    readonly said: string,
  ) {
    super(kind, message);
  }
}

export const NO_SUCH_VM = /Configuration file '.*' does not exist|unable to find configuration file/;
export const LOCK_TIMEOUT = /can't lock file .* got timeout|got lock request timeout/;
const STALE_DIGEST = /checksum mismatch \(file change|detected modified configuration/;
export const HOTPLUG_FAILED = /hotplug problem/;
export const NO_WORKER = /got no worker upid/;
const NO_USER_NAME = /^user name not set/;

const TEMPORARY = /VM is locked|no quorum|cluster not ready|Too many|interrupted by signal|received interrupt/i;
const STORAGE_OFFLINE =
  /storage '.*' is (not online|disabled)|(can't|could not|unable to) activate storage|mount error/;
/** A proxy in front of the node, or the node's own, got no answer. The request may have been carried out. */
const UNANSWERED = [502, 503, 504, 595, 596, 597, 598, 599];

/** For the calls whose 403 names nothing. */
const UNNAMED_PRIVILEGES: [call: RegExp, lacking: string][] = [
  [/^POST .*\/(clone|qemu)$/, "VM.Allocate on /vms, or on the VM's pool"],
  [/\/download-url$/, "Sys.AccessNetwork on /nodes"],
  [/ \/access\/users\//, "User.Modify on /access/groups"],
];

export function says(error: unknown, pattern: RegExp): error is ProxmoxError {
  return error instanceof ProxmoxError && pattern.test(error.said);
}

/** A node's list of VMs fails if one of them is destroyed while the list is being made. */
function listWasOvertaken(call: string, said: string): boolean {
  return /^GET \/nodes\/[^/]+\/qemu$/.test(call) && NO_SUCH_VM.test(said);
}

/** Whether the call failed in a race inside a busy node, and changed nothing, so that it can simply be sent again. */
export function lostRace(error: unknown, call: string): boolean {
  if (!(error instanceof ProxmoxError)) return false;
  // Creating a VM writes its config file before the worker starts.
  const createsVm = /^POST \/nodes\/[^/]+\/qemu$/.test(call);
  return (
    NO_USER_NAME.test(error.said) || (NO_WORKER.test(error.said) && !createsVm) || listWasOvertaken(call, error.said)
  );
}

/** For `catch`: ignores the failures that match. */
export function ignoring(pattern: RegExp): (error: unknown) => undefined {
  return (error) => {
    if (says(error, pattern)) return undefined;
    throw error;
  };
}

export function refusal(message: string): SteadyError {
  return new SteadyError("refused", message);
}

/** The cause is in the body, or on older versions and from the proxy only in the status line. */
export function textOf({ reason, status, text }: HttpReply): string {
  try {
    const { message = reason, errors = {} } = ERROR.parse(JSON.parse(text));
    const details = Object.entries(errors).map(([parameter, problem]) => `${parameter}: ${problem.trim()}`);
    return details.length > 0 ? details.join("; ") : message;
  } catch {
    return reason || `status ${status}`;
  }
}

/** `call` is the method and the path. A task's failure has no status. */
export function failure(call: string, login: string, text: string, status?: number): ProxmoxError {
  const said = text
    .replace(/ at \/\S+ line \d+\.?/g, "")
    .replace(/\s*\n\s*/g, " ")
    .trim()
    .replace(/\.$/, "");
  const fail = (kind: FailureKind, message: string): ProxmoxError => new ProxmoxError(kind, message, said);

  if (status === 403 || /Permission check failed/.test(said)) {
    const [, path, privileges] = /\((\/[^,]*), ([\w.|,]+)\)/.exec(said) ?? [];
    const unnamed = /\(/.test(said) ? undefined : UNNAMED_PRIVILEGES.find(([pattern]) => pattern.test(call))?.[1];
    const lacking = path ? `${privileges?.replaceAll("|", " or ")} on ${path}` : unnamed;
    const remedy = "Grant it to the user, and to the token too if that has privilege separation";
    return fail("denied", lacking ? `${login} lacks ${lacking}. ${remedy}.` : `Proxmox denied ${call}: ${said}.`);
  }
  if (/only root can/i.test(said)) {
    return fail("denied", `Proxmox says: ${said}. That takes root@pam and its password; no token counts as root.`);
  }
  if (status && UNANSWERED.includes(status)) {
    return fail("unreachable", `The node did not answer ${call} (${status} ${said}). Check that it is up.`);
  }
  if (/VM is locked \(suspended\)/.test(said)) {
    return fail("refused", "Proxmox allows no change to a hibernated VM. Start it, or shut it down properly.");
  }
  const temporary =
    status === 429 ||
    listWasOvertaken(call, said) ||
    [LOCK_TIMEOUT, STALE_DIGEST, NO_WORKER, NO_USER_NAME, TEMPORARY, STORAGE_OFFLINE].some((pattern) =>
      pattern.test(said),
    );
  return fail(temporary ? "busy" : "refused", `Proxmox says: ${said}.`);
}
