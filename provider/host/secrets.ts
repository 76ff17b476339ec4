import type { Environment, Platform } from "../drivers/platform";
import { valueAt } from "../schema/paths";

/** Shorter text turns up in messages by chance, and hiding it there would only point at it. */
const SHORTEST = 4;
const SHORTEST_LINE = 16;

export function credentialsIn(env: Environment, platforms: readonly Platform[]): string[] {
  return platforms.flatMap(({ environment }) => environment.secrets).flatMap((name) => env[name] ?? []);
}

/** Hides `credentials`, and the secrets at `paths` among `inputs`, in every form that platforms echo. */
export function scrubber(inputs: unknown[], paths: string[], credentials: string[]): (text: string) => string {
  let forms: string[] | undefined;
  const allForms = (): string[] => {
    const declared = inputs.flatMap((each) => paths.flatMap((path) => textsIn(valueAt(each, path))));
    const whole = [...declared, ...credentials].map((each) => each.trim());
    // A token's secret travels without its id too, and so does the password in a URL.
    const parts = whole.flatMap(
      (each) => /^(?:\S+![\w.-]+=(\S+)|\w+:\/\/[^/:]*:([^/]+)@.*)$/.exec(each)?.slice(1) ?? [],
    );
    // A command may print one line of a key or of a file.
    const lines = whole
      .flatMap((each) => each.split("\n").map((line) => line.trim()))
      .filter((line) => line.length >= SHORTEST_LINE);
    return [...whole, ...parts, ...new Set(lines)]
      .filter((each) => each?.length >= SHORTEST)
      .flatMap((each) => [
        each,
        JSON.stringify(each).slice(1, -1),
        encodeURIComponent(Buffer.from(each).toString()),
        Buffer.from(each).toString("base64").replace(/=+$/, ""),
      ])
      .sort((one, other) => other.length - one.length);
  };
  return (text) => (forms ??= allForms()).reduce((clean, form) => clean.replaceAll(form, "[secret]"), text);
}

function textsIn(value: unknown): string[] {
  if (typeof value === "string") return [value];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(textsIn) : [];
}
