import { z } from "zod";
import type { HttpReply } from "../../transport/http";

const MAX_REASON = 400;
const errorBody = z.object({ error: z.string() });

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** What an error reply says, whether its body is JSON, plain text or a page. */
export function reasonIn({ status, reason, text }: HttpReply, secrets: string[] = []): string {
  const plainText = text.trimStart().startsWith("<") ? "" : text;
  const said = errorBody.safeParse(parseJson(text)).data?.error ?? plainText;
  return `${quotable(said, secrets) || reason} (HTTP ${status})`;
}

/** The cluster's words on one line, without the secrets that it may echo from a request. */
export function quotable(text: string, secrets: string[] = []): string {
  // A share's address may come back decoded, so its credentials end at the last "@", whatever they hold.
  let safe = text.replace(/smb:\/\/.*@/is, "smb://");
  for (const secret of secrets.filter(Boolean)) safe = safe.replace(anySpellingOf(secret), "[secret]");
  return safe.replace(/\s+/g, " ").trim().replace(/\.$/, "").slice(0, MAX_REASON);
}

/** Matches the text with any of its characters percent-encoded, once or more, or escaped as in JSON. */
function anySpellingOf(secret: string): RegExp {
  const literal = (text: string): string => text.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");
  const characters = Array.from(secret, (character) => {
    const encoded = Buffer.from(character).toString("hex").replace(/../g, "%(?:25)*$&");
    return `(?:${encoded}|${literal(JSON.stringify(character).slice(1, -1))}|${literal(character)})`;
  });
  return new RegExp(characters.join(""), "gi");
}
