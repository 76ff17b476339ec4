import { once } from "node:events";
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { connect } from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import { SteadyError } from "../../../errors";
import type { LibvirtConnection } from "../../../spec/connection";
import type { Clock } from "../../../time";
import type { SshConnection } from "../../../transport/ssh";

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
    const userDirectory = process.env.XDG_RUNTIME_DIR ?? process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache");
    const candidates = socketsIn(name.endsWith("system") ? "/var/run" : userDirectory);
    const path = socket ?? candidates.find((each) => existsSync(each)) ?? candidates[1]!;
    const stream = connect(path);
    try {
      await once(stream, "connect");
      return stream;
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      if (code === "EACCES")
        throw new SteadyError("denied", `This user may not open ${path}. Add it to the "libvirt" group.`);
      throw new SteadyError(
        "unreachable",
        `hypervisor.uri: nothing answers at ${path} (${code}). Check that libvirt is running.`,
      );
    }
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
    this.throughHelper = true;
    const relay = socket ? `nc -U ${shellQuote(socket)}` : `virt-ssh-helper ${shellQuote(name)}`;
    const channel = await login.spawn(relay);
    channel.stderr.resume();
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
