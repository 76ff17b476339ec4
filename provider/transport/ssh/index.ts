export { connectSsh } from "./connect";
export { ChannelRefused, type ExecOptions, type ExecResult, type SshChannel, SshConnection } from "./connection";
export { SshSetupError } from "./errors";
export { shellQuote } from "./quote";
export type { SshTarget } from "./target";
