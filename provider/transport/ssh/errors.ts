import { SteadyError } from "../../errors";

/** A fault in this machine's SSH settings, or at a jump host. Waiting for the target to boot won't cure it. */
export class SshSetupError extends SteadyError {}
