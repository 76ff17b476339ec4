// Usage: worker.ts SITE OPTIONS_AS_JSON SEED... It prints each result as a line of JSON.
import crypto from "node:crypto";
import { play } from "./play";

// Nobody guesses at a password here, and at its real cost this is a large part of a history.
const { scryptSync } = crypto;
crypto.scryptSync = (text, salt, length) => scryptSync(text, salt, length, { cost: 16 });

async function main([site, options, ...seeds]: string[]) {
  for (const seed of seeds) console.log(JSON.stringify(await play(site, Number(seed), JSON.parse(options))));
  // The runs that were killed still hold their sockets.
  process.stdout.write("", () => process.exit(0));
}

void main(process.argv.slice(2));
