import { spawn } from "node:child_process";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import type { Brief, Guardian } from "../../operations/guardian";
import { SECOND, systemClock, withDeadline } from "../../time";
import { encodeMessage, PIPE } from "./messages";

const ANSWER_TIMEOUT = 20 * SECOND;

/** What Node reads only as it starts. The rest comes through the pipe, so `ps` shows no credential. */
const STARTUP_VARIABLES =
  /^(NODE_(OPTIONS|EXTRA_CA_CERTS|USE_SYSTEM_CA)|SSL_CERT_(FILE|DIR)|LD_LIBRARY_PATH|SystemRoot)$/i;

/** The provider's side of the guardian: one small process, for as long as any VM is owed power. */
export class GuardianProcess implements Guardian {
  private readonly watched = new Set<string>();
  private link?: { pipe: Socket; answers: AsyncIterator<string> };

  async watch(uuid: string, brief: Brief): Promise<void> {
    this.watched.add(uuid);
    const { pipe, answers } = (this.link ??= launch());
    pipe.write(encodeMessage({ uuid, watch: { brief, env: { ...process.env } } }));
    const failure = (): Error => new Error("the guardian process doesn't answer.");
    const { done } = await withDeadline(systemClock, ANSWER_TIMEOUT, failure, () => answers.next());
    if (done) throw failure();
  }

  release(uuid: string): void {
    this.watched.delete(uuid);
    this.link?.pipe.write(encodeMessage({ uuid }));
    if (this.watched.size > 0) return;
    this.link?.pipe.end();
    this.link = undefined;
  }
}

function launch(): { pipe: Socket; answers: AsyncIterator<string> } {
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => STARTUP_VARIABLES.test(name)));
  const launcher = spawn(process.execPath, [require.resolve("./launch")], {
    env,
    detached: true,
    windowsHide: true,
    stdio: ["ignore", "ignore", "ignore", "pipe"],
  });
  const pipe = launcher.stdio[PIPE] as Socket;
  const lines = createInterface(pipe);
  // Each of these shows as a pipe that has ended.
  for (const source of [launcher, pipe, lines]) source.on("error", () => lines.close());
  return { pipe, answers: lines[Symbol.asyncIterator]() };
}
