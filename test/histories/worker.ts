// Usage: worker.ts SITE OPTIONS_AS_JSON SEED... It prints each result as a line of JSON.
import { play } from "./play";

async function main([site, options, ...seeds]: string[]) {
  for (const seed of seeds) console.log(JSON.stringify(await play(site, Number(seed), JSON.parse(options))));
  // The runs that were killed still hold their sockets.
  process.stdout.write("", () => process.exit(0));
}

void main(process.argv.slice(2));
