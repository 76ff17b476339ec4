#!/usr/bin/env node
import { messageOf } from "../errors";

interface Command {
  summary: string;
  /** Lazy, so that a command pays only for its own imports. `run` may set `process.exitCode`. */
  load(): Promise<{ run(args: string[]): Promise<void> }>;
}

const COMMANDS: Record<string, Command> = {
  report: { summary: "Turn a preview into a comment for a pull request", load: () => import("./report/index.js") },
  doctor: { summary: "Check access to a hypervisor, and show what it offers", load: () => import("./doctor/index.js") },
  snapshots: { summary: "List the snapshots that were taken before changes", load: () => import("./snapshots.js") },
  restore: { summary: "Take a VM back to one of those", load: () => import("./restore.js") },
  simulate: { summary: "Serve a simulated hypervisor on loopback", load: () => import("./simulate.js") },
};

const HELP = `Usage: steadyvm COMMAND [options]

${Object.entries(COMMANDS)
  .map(([name, { summary }]) => `  ${name.padEnd(11)}${summary}`)
  .join("\n")}

Run "steadyvm COMMAND --help" for its options.`;

async function main([name, ...args]: string[]): Promise<void> {
  if (name === undefined || ["--help", "-h", "help"].includes(name)) return console.log(HELP);
  const command = Object.hasOwn(COMMANDS, name) ? COMMANDS[name] : undefined;
  if (!command) throw new Error(`There is no command "${name}".\n\n${HELP}`);
  await (await command.load()).run(args);
}

main(process.argv.slice(2)).catch((error: unknown) => {
  console.error(`steadyvm: ${messageOf(error)}`);
  process.exitCode = 1;
});
