import { deserialize, serialize } from "node:v8";
import type { Environment } from "../../drivers/platform";
import type { Brief } from "../../operations/guardian";

/** The guardian's end of the pipe. Node closes a child's first three when it exits, and the launcher soon does. */
export const PIPE = 3;

export interface Watch {
  brief: Brief;
  env: Environment;
}

/** With no `watch`, the VM is released. Each other message is answered with an empty line. */
interface Message {
  uuid: string;
  watch?: Watch;
}

/** One line. Unlike JSON, it keeps a setting whose value is `undefined`, which means "unset it". */
export function encodeMessage(message: Message): string {
  return `${serialize(message).toString("base64")}\n`;
}

export function decodeMessage(line: string): Message {
  return deserialize(Buffer.from(line, "base64")) as Message;
}
