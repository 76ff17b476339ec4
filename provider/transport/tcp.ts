import { SECOND } from "../time";

/**
 * Options for every outgoing connection. Node gives each address of a name 250 ms, and never comes back to one. So a
 * distant host whose other address has no route would always time out. This is long enough to lose two packets.
 */
export const TCP_OPTIONS = { autoSelectFamily: true, autoSelectFamilyAttemptTimeout: 3.5 * SECOND };
