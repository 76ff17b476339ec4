import { EventEmitter, once } from "node:events";
import { constants } from "node:os";
import { type Duplex, Readable } from "node:stream";
import { finished } from "node:stream/promises";
import type { Client, ClientChannel } from "ssh2";
import { messageOf, SteadyError } from "../../errors";
import { logCall } from "../../log";
import { type Clock, formatDuration, MINUTE, NotYet, SECOND, waitUntil, withDeadline } from "../../time";

const OPEN_TIMEOUT = 30 * SECOND;
const SESSION_TIMEOUT = 5 * MINUTE;
const MAX_OUTPUT_MIB = 16;

/** A running command: its stdin and stdout, with `stderr` beside them. Read both, or it stalls. */
export type SshChannel = ClientChannel;

export interface ExecOptions {
  stdin?: string | Buffer | Readable;
  /** For the whole command, in milliseconds. After it the command's pipes are closed, but sshd doesn't kill it. */
  timeout: number;
}

export interface ExecResult {
  /** As a shell gives it: 128 plus the number of a fatal signal. */
  code: number;
  stdout: string;
  stderr: string;
}

/** The login is fine, but the server would not open this channel. Another kind may work. */
export class ChannelRefused extends SteadyError {
  constructor(message: string) {
    super("unreachable", message);
  }
}

type Opened = (error: Error | undefined, channel: ClientChannel) => void;

/** One login, which carries any number of channels. They all end when it does. */
export class SshConnection {
  private readonly events = new EventEmitter().setMaxListeners(0);
  private ended = false;
  private sessionsOpening = 0;
  private allowsSessions = false;

  constructor(
    /** Names the login in messages. */
    readonly label: string,
    private readonly client: Client,
    private readonly socket: Duplex,
    private readonly clock: Clock,
  ) {
    for (const event of ["error", "end", "close"]) (client as EventEmitter).on(event, () => this.close());
  }

  get closed(): boolean {
    return this.ended;
  }

  /** Calls `listener` once, however the connection ends, and at once if it already has. */
  onClose(listener: () => void): void {
    if (this.ended) listener();
    else this.events.once("close", listener);
  }

  close(): void {
    if (this.ended) return;
    this.ended = true;
    this.client.end();
    this.socket.destroy();
    this.events.emit("close");
  }

  /** Connects to a Unix socket on the server. */
  openSocket(path: string): Promise<Duplex> {
    const advice = "Check that the socket exists, that this user may open it, and that sshd allows forwarding.";
    return this.open(path, advice, (opened) => this.client.openssh_forwardOutStreamLocal(path, opened));
  }

  /** Connects from the server to a TCP port. */
  openTcp(host: string, port: number): Promise<Duplex> {
    const advice = "Check that the port can be reached from there, and that sshd allows forwarding.";
    return this.open(`${host} port ${port}`, advice, (opened) =>
      this.client.forwardOut("127.0.0.1", 0, host, port, opened),
    );
  }

  /** Starts a command in the user's shell. Past the server's MaxSessions, it waits for another to end. */
  spawn(command: string): Promise<SshChannel> {
    return this.openSession(command);
  }

  /** Runs a command to its end. A non-zero exit code is a result, not an error. */
  exec(command: string, options: ExecOptions): Promise<ExecResult> {
    // The command's text may hold a secret, so neither the log nor any message quotes it.
    return logCall(
      `SSH command on ${this.label}`,
      () => this.run(command, options),
      ({ code }) => `exit code ${code}`,
    );
  }

  private async run(command: string, { stdin = "", timeout }: ExecOptions): Promise<ExecResult> {
    const late = (): Error =>
      new SteadyError("timeout", `A command on ${this.label} did not end within ${formatDuration(timeout)}.`);
    // The stream keeps an early error until `collect` reports it.
    const input = (stdin instanceof Readable ? stdin : Readable.from([stdin])).on("error", () => {});
    try {
      return await withDeadline(this.clock, timeout, late, async (overdue) => {
        const channel = await this.openSession(command, overdue);
        return this.collect(channel, input, overdue).finally(() => channel.close());
      });
    } finally {
      input.destroy();
    }
  }

  private async collect(channel: SshChannel, input: Readable, overdue: AbortSignal): Promise<ExecResult> {
    const exited = new Promise<[number | null | undefined, string | undefined]>((resolve, reject) => {
      overdue.throwIfAborted();
      overdue.addEventListener("abort", () => reject(overdue.reason));
      channel.once("close", (code?: number | null, signal?: string) => resolve([code, signal]));
      finished(input).catch(reject);
      input.pipe(channel);
    });
    const [[code, signal], stdout, stderr] = await Promise.all([
      exited,
      this.readText(channel),
      this.readText(channel.stderr),
    ]);
    if (typeof code === "number") return { code, stdout, stderr };
    if (signal === undefined) throw this.lost();
    return { code: 128 + (constants.signals[signal as NodeJS.Signals] ?? 0), stdout, stderr };
  }

  private readText(stream: Readable): Promise<string> {
    const chunks: Buffer[] = [];
    let size = 0;
    return new Promise((resolve, reject) => {
      stream.on("data", (chunk: Buffer) => {
        size += chunk.length;
        if (size <= MAX_OUTPUT_MIB * 2 ** 20) chunks.push(chunk);
        else reject(new SteadyError("refused", `A command on ${this.label} printed over ${MAX_OUTPUT_MIB} MiB.`));
      });
      stream.once("end", () => resolve(Buffer.concat(chunks).toString()));
    });
  }

  private openSession(command: string, overdue?: AbortSignal): Promise<SshChannel> {
    const wait = {
      clock: this.clock,
      what: `a free SSH session on ${this.label}`,
      timeout: SESSION_TIMEOUT,
      wake: (signal: AbortSignal) => once(this.events, "session ended", { signal }).then(() => {}),
    };
    return waitUntil(wait, async () => {
      overdue?.throwIfAborted();
      this.sessionsOpening++;
      try {
        const advice = "Check that sshd lets this user run commands.";
        const channel = await this.open("a session", advice, (opened) => this.client.exec(command, opened));
        this.allowsSessions = true;
        return channel.once("close", () => this.events.emit("session ended"));
      } catch (error) {
        // sshd doesn't tell its limit, and refuses one session too many just as it refuses a forbidden one.
        const crowded = error instanceof ChannelRefused && (this.allowsSessions || this.sessionsOpening > 1);
        if (crowded) return new NotYet("all that sshd's MaxSessions allows are in use");
        throw error;
      } finally {
        this.sessionsOpening--;
      }
    });
  }

  private open(what: string, advice: string, request: (opened: Opened) => void): Promise<ClientChannel> {
    return logCall(`SSH channel to ${what} through ${this.label}`, () => this.openChannel(what, advice, request));
  }

  private openChannel(what: string, advice: string, request: (opened: Opened) => void): Promise<ClientChannel> {
    const failed = `Could not open ${what} through ${this.label}`;
    const late = (): Error =>
      new SteadyError("unreachable", `${failed}: no answer within ${formatDuration(OPEN_TIMEOUT)}. ${advice}`);
    return withDeadline(
      this.clock,
      OPEN_TIMEOUT,
      late,
      (overdue) =>
        new Promise((resolve, reject) => {
          if (this.ended) return reject(this.lost());
          const opened: Opened = (error, channel) => {
            if (error) {
              const why = messageOf(error).replace(/^\(SSH\) Channel open failure: /, "");
              return reject(this.ended ? this.lost() : new ChannelRefused(`${failed} (${why}). ${advice}`));
            }
            // A write that races with the channel's end must not take the process down.
            channel.on("error", () => {});
            if (overdue.aborted) channel.close();
            resolve(channel);
          };
          try {
            request(opened);
          } catch {
            // ssh2 throws when the socket has ended, a moment before it says so.
            reject(this.lost());
          }
        }),
    );
  }

  private lost(): SteadyError {
    return new SteadyError("unreachable", `The SSH connection to ${this.label} was lost. Check that the host is up.`);
  }
}
