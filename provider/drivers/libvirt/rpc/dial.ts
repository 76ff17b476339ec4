import { execFile } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { connect } from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import { promisify } from "node:util";
import { messageOf, SteadyError } from "../../../errors";
import { type Clock, SECOND } from "../../../time";
import type { SshConnection } from "../../../transport/ssh";
import type { LibvirtConnection } from "../connection";

/** Opens byte streams to the daemon: on its socket here, or any number through one SSH login. */
export class Dialler {
  private login?: Promise<SshConnection>;
  private throughHelper = false;

  constructor(
    private readonly connection: LibvirtConnection,
    private readonly clock: Clock,
  ) {}

  dial(): Promise<Duplex> {
    return this.connection.uri.ssh ? this.overSsh() : this.local();
  }

  async close(): Promise<void> {
    (await this.login?.catch(() => undefined))?.close();
  }

  private async local(): Promise<Duplex> {
    const { name, socket } = this.connection.uri;
    if (socket || name.endsWith("system")) return connectToAny(socket ? [socket] : socketsIn("/var/run"));

    const sockets = socketsIn(process.env.XDG_RUNTIME_DIR || process.env.XDG_CACHE_HOME || join(homedir(), ".cache"));
    return connectToAny(sockets).catch(async () => {
      await startSessionDaemon();
      return connectToAny(sockets);
    });
  }

  private async overSsh(): Promise<Duplex> {
    const { ChannelRefused, shellQuote } = await import("../../../transport/ssh/index.js");
    const login = await this.logIn();
    const { name, socket } = this.connection.uri;
    // Only the host knows where a user's session socket is.
    const sockets = this.throughHelper ? [] : socket ? [socket] : name.endsWith("system") ? socketsIn("/var/run") : [];
    for (const path of sockets) {
      try {
        return await login.openSocket(path);
      } catch (error) {
        if (!(error instanceof ChannelRefused)) throw error;
      }
    }
    // Where sshd forbids forwarding, libvirt's own relay does the same over a session.
    const relay = socket ? `nc -U ${shellQuote(socket)}` : `virt-ssh-helper ${shellQuote(name)}`;
    const channel = await login.spawn(relay);
    channel.stderr.resume();
    // A daemon that is restarting refuses a forward too, and the host may have no relay. So only an answer decides.
    channel.once("data", () => (this.throughHelper = true));
    return channel;
  }

  private logIn(): Promise<SshConnection> {
    const open = async (): Promise<SshConnection> => {
      const { connectSsh } = await import("../../../transport/ssh/index.js");
      const { keyFile, ...address } = this.connection.uri.ssh!;
      const unreadable = (): never => {
        throw new SteadyError("denied", `hypervisor.uri: could not read its keyfile, ${keyFile}.`);
      };
      const privateKey = keyFile && (await readFile(keyFile, "utf8").catch(unreadable));
      const login = await connectSsh({ privateKey, ...address, ...this.connection.ssh }, this.clock);
      login.onClose(() => (this.login = undefined));
      return login;
    };
    this.login ??= open();
    this.login.catch(() => (this.login = undefined));
    return this.login;
  }
}

/** The modular daemon's socket, then the classic one's. */
function socketsIn(directory: string): string[] {
  return ["virtqemud-sock", "libvirt-sock"].map((file) => join(directory, "libvirt", file));
}

/** A daemon that was killed leaves its socket behind, so one that exists may still be the wrong one. */
async function connectToAny([path = "", ...others]: string[]): Promise<Duplex> {
  const stream = connect(path);
  try {
    await once(stream, "connect");
    return stream;
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === "EACCES")
      throw new SteadyError(
        "denied",
        `This user may not open ${path}. Add it to the "libvirt" group, and log in again.`,
      );
    if (others.length > 0) return connectToAny(others);
    throw new SteadyError(
      "unreachable",
      `hypervisor.uri: nothing answers at ${path} (${code}). Check that libvirt is running.`,
    );
  }
}

/** A session's daemon ends after two idle minutes. libvirt's own clients start it again, and know which one to start. */
async function startSessionDaemon(): Promise<void> {
  const down = "hypervisor.uri: no daemon is up for qemu:///session";
  // As root, this would start the daemon of the whole host.
  if (process.getuid?.() === 0) throw new SteadyError("unreachable", `${down}, and root has none. Use qemu:///system.`);
  try {
    await promisify(execFile)("virsh", ["--connect", "qemu:///session", "uri"], { timeout: 60 * SECOND });
  } catch (error) {
    const cause =
      (error as NodeJS.ErrnoException).code === "ENOENT"
        ? "it takes virsh to start one. Install libvirt's daemon and client tools, with virsh on PATH."
        : `virsh could not start one. ${messageOf(error).replace(/\s+/g, " ").trim()}`;
    throw new SteadyError("unreachable", `${down}, and ${cause}`);
  }
}
