import { once } from "node:events";
import { parseArgs } from "node:util";
import { startHypercore, startProxmox } from "../testing";

const HELP = `Usage: steadyvm simulate proxmox|hypercore [options]

Serves a simulated hypervisor on a free loopback port until it is stopped. Nothing is kept.

  --json             Print the connection details as one line of JSON
  --release 8.4|9.2  The Proxmox VE release to play (default 9.2)`;

/** Nobody can read this process's request log, so it must not grow. */
const UNLOGGED = { keepRequests: 0 };

interface Served {
  details: Record<string, string>;
  close(): Promise<void>;
}

async function serveProxmox(version = "9.2"): Promise<Served> {
  if (version !== "8.4" && version !== "9.2") throw new Error(`--release must be 8.4 or 9.2, not "${version}".`);
  const simulator = await startProxmox({ ...UNLOGGED, version });
  const { url, username, password, fingerprint, node, template, storage, network } = simulator;
  return {
    details: { url, username, password, fingerprint, node, template, storage, network },
    close: () => simulator.close(),
  };
}

async function serveHypercore(release?: string): Promise<Served> {
  if (release !== undefined) throw new Error("--release applies only to proxmox.");
  const simulator = await startHypercore(UNLOGGED);
  const { url, username, password, fingerprint, template } = simulator;
  return { details: { url, username, password, fingerprint, template }, close: () => simulator.close() };
}

const PLATFORMS = new Map([
  ["proxmox", serveProxmox],
  ["hypercore", serveHypercore],
]);

export async function run(args: string[]): Promise<void> {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: { json: { type: "boolean" }, release: { type: "string" }, help: { type: "boolean", short: "h" } },
  });
  if (values.help) return console.log(HELP);
  const platform = positionals.join(" ");
  const serve = PLATFORMS.get(platform.toLowerCase());
  if (!serve)
    throw new Error(`${platform ? `There is no simulator for "${platform}".` : "Name a platform."}\n\n${HELP}`);

  const served = await serve(values.release);
  const stopped = Promise.race([once(process, "SIGINT"), once(process, "SIGTERM")]);
  const lines = Object.entries(served.details).map(([name, value]) => `  ${name.padEnd(13)}${value}`);
  console.log(
    values.json ? JSON.stringify(served.details) : [`Simulating ${platform}. Ctrl-C stops it.`, ...lines].join("\n"),
  );
  await stopped;
  await served.close();
}
