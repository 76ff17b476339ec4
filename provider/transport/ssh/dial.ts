import { spawn } from "node:child_process";
import { connect } from "node:net";
import { Duplex } from "node:stream";
import { SteadyError } from "../../errors";
import { TCP_OPTIONS } from "../tcp";
import type { SshConnection } from "./connection";
import type { Hop } from "./target";

const STDERR_KEPT = 500;

/** The byte stream that a hop's SSH session runs over. */
export async function dial(hop: Hop, via: SshConnection | undefined): Promise<Duplex> {
  if (via) return via.openTcp(hop.hostName, hop.port);
  if (hop.proxyCommand) return runProxy(hop.proxyCommand);
  // With Nagle's algorithm, each small request would wait some 40 ms.
  return connect({ host: hop.hostName, port: hop.port, noDelay: true, ...TCP_OPTIONS });
}

function runProxy(command: string): Duplex {
  const child = spawn(`exec ${command}`, { shell: true });
  const stream = new Duplex({
    read: () => child.stdout.resume(),
    // A failed write means that the command has ended, which "close" reports with the reason.
    write: (chunk: Buffer, _encoding, done) => child.stdin.write(chunk, () => done()),
    final: (done) => child.stdin.end(() => done()),
    destroy(error, done): void {
      child.kill();
      for (const pipe of [child.stdin, child.stdout, child.stderr]) pipe.destroy();
      done(error);
    },
  });
  let stderr = "";
  child.stdin.on("error", () => {});
  child.stdout.on("data", (chunk: Buffer) => stream.push(chunk) || child.stdout.pause());
  child.stderr.setEncoding("utf8").on("data", (text: string) => (stderr = (stderr + text).slice(-STDERR_KEPT)));
  child.on("error", (error) => stream.destroy(error));
  child.on("close", (code, signal) => {
    const why = stderr.trim() || (signal ?? `exit code ${code}`);
    stream.destroy(new SteadyError("unreachable", `its ProxyCommand ended (${why})`));
  });
  return stream;
}
