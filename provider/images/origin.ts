import { basename } from "node:path";
import { unescape } from "node:querystring";
import { SteadyError } from "../errors";
import type { ImageOrigin } from "./types";

/** For messages: a URL loses its login and its query, which is where signed links keep their secret. */
export function describeOrigin(origin: ImageOrigin): string {
  if ("path" in origin) return origin.path;
  if (!URL.canParse(origin.url)) return "an invalid URL";
  const { protocol, host, pathname } = new URL(origin.url);
  return `${protocol}//${host}${pathname}`;
}

/** The directories that lead to the file, then its name. */
export function pathSegments(origin: ImageOrigin): string[] {
  if ("path" in origin) return origin.path.split(/[\\/]/).filter(Boolean);
  if (!URL.canParse(origin.url)) return [basename(origin.url)];
  const segments = new URL(origin.url).pathname.split("/").filter(Boolean);
  return segments.map((segment) => unescape(segment));
}

/** For messages. It writes a new file, and leaves the image as it is. */
export const CONVERT_COMMAND = "`qemu-img convert -O qcow2 IMAGE NEW_FILE`";

/** A fault in an image's bytes, raised by code that doesn't know which image they belong to. */
export class BadImage extends SteadyError {
  /** @param fault Completes "The image …". */
  constructor(readonly fault: string) {
    super("refused", `The image ${fault}`);
  }
}

export function naming(origin: ImageOrigin, error: unknown): unknown {
  if (!(error instanceof BadImage)) return error;
  return new SteadyError(error.kind, `The image ${describeOrigin(origin)} ${error.fault}`);
}
