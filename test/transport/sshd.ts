import { type ChildProcess, execFileSync, spawn, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { MINUTE, NotYet, systemClock as clock, waitUntil } from "../../provider/time";
import { findProgram } from "../../tools/paths";
import { freePort } from "./servers";

/** Keys, config files and OpenSSH daemons in a temporary folder. */
export class SshLab {
  readonly dir = mkdtempSync(path.join(tmpdir(), "ssh-"));
  private readonly children: ChildProcess[] = [];
  private files = 0;

  file(text: string) {
    const file = path.join(this.dir, `file${this.files++}`);
    writeFileSync(file, text, { mode: 0o600 });
    return file;
  }

  key(type = "ed25519", passphrase = "") {
    const file = path.join(this.dir, `key${this.files++}`);
    const size = type === "rsa" ? ["-b", "2048"] : [];
    execFileSync("ssh-keygen", ["-q", "-t", type, ...size, "-N", passphrase, "-f", file]);
    return {
      file,
      text: readFileSync(file, "utf8"),
      publicKey: readFileSync(`${file}.pub`, "utf8").trim(),
      fingerprint: execFileSync("ssh-keygen", ["-lf", `${file}.pub`], { encoding: "utf8" }).split(" ")[1]!,
    };
  }

  /** An ssh config that takes nothing from the account that runs the tests. */
  config(text = "") {
    const defaults = ["IdentityAgent", "IdentityFile", "UserKnownHostsFile", "GlobalKnownHostsFile"];
    return this.file(`${text}\nHost *\n${defaults.map((keyword) => `${keyword} none\n`).join("")}`);
  }

  async sshd(hostKeys: Key[], userKeys: Key[], extra = "") {
    // Run as root, sshd insists on this folder, which its service would have made.
    if (process.getuid?.() === 0) mkdirSync("/run/sshd", { recursive: true, mode: 0o755 });
    const port = await freePort();
    const config = [
      extra,
      `ListenAddress 127.0.0.1:${port}`,
      ...hostKeys.map(({ file }) => `HostKey ${file}`),
      `AuthorizedKeysFile ${this.file(userKeys.map(({ publicKey }) => publicKey).join("\n"))}`,
      "PasswordAuthentication no\nKbdInteractiveAuthentication no\nStrictModes no\nPidFile none",
    ];
    const program = findProgram("sshd")!;
    // From 9.8 on, sshd would lock the tests out for their failed logins. Older versions don't know the setting.
    const lenient = [...config, "PerSourcePenalties no"].join("\n");
    const known = spawnSync(program, ["-t", "-f", this.file(lenient)]).status === 0;
    const log = this.file("");
    this.start(program, ["-D", "-E", log, "-f", this.file(known ? lenient : config.join("\n"))]);
    const read = () => readFileSync(log, "utf8");
    await waitUntil(
      { clock, what: "sshd", timeout: MINUTE },
      async () => /listening/.test(read()) || new NotYet(read()),
    );
    return { port, name: `[127.0.0.1]:${port}` };
  }

  async agent(keys: Key[]) {
    const socket = path.join(this.dir, `agent${this.files++}`);
    this.start("ssh-agent", ["-D", "-a", socket]);
    await waitUntil(
      { clock, what: "ssh-agent", timeout: MINUTE },
      async () => existsSync(socket) || new NotYet(socket),
    );
    const env = { ...process.env, SSH_AUTH_SOCK: socket };
    execFileSync("ssh-add", ["-q", ...keys.map(({ file }) => file)], { env });
    return socket;
  }

  close() {
    for (const child of this.children) child.kill();
    rmSync(this.dir, { recursive: true, force: true });
  }

  private start(program: string, args: string[]) {
    this.children.push(spawn(program, args, { stdio: "ignore" }));
  }
}

export type Key = ReturnType<SshLab["key"]>;
