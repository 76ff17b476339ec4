import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, readFileSync, rmSync } from "node:fs";
import net from "node:net";
import { after, before, describe, test, type TestContext } from "node:test";
import { Server } from "ssh2";
import { MINUTE, SECOND, systemClock as clock } from "../../provider/time";
import { connectSsh, type SshTarget } from "../../provider/transport/ssh";
import { needs } from "../support/needs";
import { failure, forward, freePort, listen, ManualClock, SECRET } from "./servers";
import { type Key, SshLab } from "./sshd";

describe("logging in over SSH", needs("sshd", "ssh"), () => {
  let lab: SshLab;
  let ed25519: Key, ecdsa: Key, rsa: Key, user: Key, locked: Key, stranger: Key;
  let server: { port: number; name: string };
  let base: SshTarget;

  before(async () => {
    lab = new SshLab();
    [ed25519, ecdsa, rsa] = [lab.key(), lab.key("ecdsa"), lab.key("rsa")];
    [user, locked, stranger] = [lab.key(), lab.key("rsa", "open sesame"), lab.key()];
    server = await lab.sshd([ed25519, ecdsa, rsa], [user, locked]);
    base = { host: "127.0.0.1", port: server.port, privateKey: user.text, configFile: lab.config() };
  });
  after(() => lab.close());

  /** Logs in, and asks the server which port it is. */
  async function reach(target: SshTarget) {
    const connection = await connectSsh(target, clock);
    const { stdout } = await connection
      .exec("echo $SSH_CONNECTION", { timeout: MINUTE })
      .finally(() => connection.close());
    return Number(stdout.split(" ")[3]);
  }
  const letsIn = async (target: Partial<SshTarget>) => assert.equal(await reach({ ...base, ...target }), server.port);
  const denies = (target: Partial<SshTarget>, why: RegExp) => failure(reach({ ...base, ...target }), "denied", why);
  const pinned = () => ({ hostKey: [ed25519.fingerprint] });

  /** A server that notes every login attempt, and takes a password. */
  async function recordingServer(t: TestContext, method: "password" | "keyboard-interactive" = "password") {
    const attempts: string[] = [];
    const recorder = new Server({ hostKeys: [ed25519.text] }, (client) => {
      client.on("error", () => {});
      client.on("authentication", (attempt) => {
        attempts.push(attempt.method);
        const check = (password?: string) => (password === SECRET ? attempt.accept() : attempt.reject([method]));
        if (attempt.method === "keyboard-interactive")
          attempt.prompt({ prompt: "Password:", echo: false }, ([a]) => check(a));
        else check(attempt.method === "password" ? attempt.password : undefined);
      });
    });
    const { port } = await listen(
      t,
      net.createServer((socket) => recorder.injectSocket(socket)),
    );
    return { port, attempts };
  }

  test("a pin of any of the server's keys lets it in", async () => {
    for (const { fingerprint } of [ed25519, ecdsa, rsa]) await letsIn({ hostKey: [stranger.fingerprint, fingerprint] });
  });

  test("an unknown, changed, revoked or unpinned host key gets no credential, and its fingerprint is shown", async (t) => {
    const { port, attempts } = await recordingServer(t);
    const known = (key: Key) => `[127.0.0.1]:${port} ${key.publicKey}\n`;
    const revoked = lab.file(`${known(ed25519)}@revoked * ${ed25519.publicKey}\n`);
    const cases: [Partial<SshTarget>, RegExp][] = [
      [{}, /not in known_hosts.*`ssh.hostKey`/],
      [{ knownHostsFile: lab.file(known(stranger)) }, /differs.*`ssh.hostKey`/],
      [{ knownHostsFile: revoked }, /@revoked/],
      [{ knownHostsFile: revoked, ...pinned() }, /@revoked/],
      [{ knownHostsFile: revoked, configFile: lab.config("StrictHostKeyChecking no") }, /@revoked/],
      [{ knownHostsFile: lab.file(known(ed25519)), hostKey: [stranger.fingerprint] }, /not the pinned one/],
      [{ trustAnyHostKey: true, hostKey: [stranger.fingerprint] }, /not the pinned one/],
    ];
    for (const [target, why] of cases) {
      const { message } = await denies({ port, password: SECRET, ...target }, why);
      assert.ok(message.includes(ed25519.fingerprint), message);
    }
    assert.deepEqual(attempts, []);
  });

  test("known_hosts works hashed, with only a less preferred type of key, without the port, and by alias", async () => {
    const hashed = lab.file(`${server.name} ${rsa.publicKey}\r\n`);
    execFileSync("ssh-keygen", ["-H", "-f", hashed], { stdio: "ignore" });
    assert.match(readFileSync(hashed, "utf8"), /^\|1\|/);
    await letsIn({ knownHostsFile: hashed });
    await letsIn({ knownHostsFile: lab.file(`127.0.0.1 ${ecdsa.publicKey}\n`) });
    const files = `${lab.dir}/missing ${lab.file(`pve ${ed25519.publicKey}\n`)}`;
    await letsIn({ configFile: lab.config(`HostKeyAlias pve\nGlobalKnownHostsFile ${files}`) });
  });

  test("accept-new records a first key so that ssh finds it, and refuses a changed one", async () => {
    const configFile = lab.config("StrictHostKeyChecking accept-new\nHashKnownHosts yes");
    const knownHostsFile = lab.file(`other ${stranger.publicKey}`);
    await letsIn({ configFile, knownHostsFile });
    const found = execFileSync("ssh-keygen", ["-lF", server.name, "-f", knownHostsFile], { encoding: "utf8" });
    assert.ok(found.includes(ed25519.fingerprint), found);
    await denies({ configFile, knownHostsFile: lab.file(`${server.name} ${stranger.publicKey}\n`) }, /differs/);
  });

  test("with checking off, a changed host key is let through but gets no password", async (t) => {
    const configFile = lab.config("StrictHostKeyChecking no");
    const knownHostsFile = lab.file(`[127.0.0.1]:* ${stranger.publicKey}\n`);
    await letsIn({ configFile, knownHostsFile });
    const { port, attempts } = await recordingServer(t);
    await denies({ port, configFile, knownHostsFile, password: SECRET }, /was refused/);
    assert.deepEqual(attempts, ["none"]);
  });

  test("a password works whichever way the server asks for it", async (t) => {
    for (const method of ["password", "keyboard-interactive"] as const) {
      const { port, attempts } = await recordingServer(t, method);
      (await connectSsh({ ...base, port, password: SECRET, trustAnyHostKey: true }, clock)).close();
      assert.deepEqual(attempts, ["none", method]);
      await denies({ port, password: `${SECRET}!`, trustAnyHostKey: true }, /Tried the password/);
    }
  });

  test("a key may have a passphrase or CRLF line ends, and a wrong one is named as the cause", async () => {
    await letsIn({ ...pinned(), privateKey: locked.text, passphrase: "open sesame" });
    await letsIn({ ...pinned(), privateKey: `\n${user.text.replaceAll("\n", "\r\n")}` });
    await denies({ ...pinned(), privateKey: locked.text, passphrase: SECRET }, /cannot be read.*passphrase/);
    await denies({ ...pinned(), privateKey: user.publicKey }, /cannot be read/);
    await denies({ ...pinned(), privateKey: stranger.text }, /Tried the given key; it accepts publickey/);
  });

  test("the agent is used, can be turned off, obeys IdentitiesOnly, and may be dead", async () => {
    const agent = await lab.agent([stranger, user]);
    const keyless = { ...pinned(), privateKey: undefined };
    const withAgent = (more = "") => lab.config(`IdentityAgent ${agent}\n${more}`);
    await letsIn({ ...keyless, agent });
    await letsIn({ ...keyless, configFile: withAgent() });
    await denies({ ...keyless, configFile: withAgent(), agent: false }, /nothing to try/);
    await letsIn({ ...keyless, configFile: withAgent(`IdentitiesOnly yes\nIdentityFile ${user.file}.pub`) });
    await denies({ ...keyless, configFile: withAgent(`IdentitiesOnly yes\nIdentityFile ${stranger.file}`) }, /refused/);
    await letsIn({ ...keyless, agent: `${lab.dir}/gone`, configFile: lab.config(`IdentityFile ${user.file}`) });
  });

  test("an alias goes through each ProxyJump hop in turn, and every hop is verified", async (t) => {
    const inner = await lab.sshd([ecdsa], [user], `PermitOpen 127.0.0.1:${server.port}`);
    const outer = await lab.sshd([rsa], [user], `PermitOpen 127.0.0.1:${inner.port}`);
    const relay = await listen(
      t,
      net.createServer((socket) => forward(socket, outer.port)),
    );
    const lines = [
      `[127.0.0.1]:${relay.port} ${rsa.publicKey}`,
      `${server.name} ${ed25519.publicKey}`,
      `${inner.name} ${ecdsa.publicKey}`,
    ];
    const configFile = lab.config(`
      Host pve
        Port ${server.port}
        ProxyJump outer,inner:${inner.port}
      Host outer
        Port ${relay.port}
      Host *
        HostName 127.0.0.1
        IdentityFile ${user.file}`);
    const target = { host: "pve", configFile, knownHostsFile: lab.file(lines.join("\n")) };
    assert.equal(await reach(target), server.port);
    assert.equal(relay.sockets.length, 1);

    const withoutInner = { ...target, trustAnyHostKey: true, knownHostsFile: lab.file(lines[0]!) };
    await failure(reach(withoutInner), "denied", /@inner .*not in known_hosts/);
    await failure(reach({ ...target, jump: [{ host: "outer" }] }), "unreachable", /Could not open .* through .*@outer/);
    assert.equal(await reach({ ...target, jump: [{ host: "inner", port: inner.port }] }), server.port);
    assert.equal(relay.sockets.length, 3);
  });

  test("a ProxyCommand carries the connection, and its complaint is shown when it fails", async () => {
    const script = lab.file(
      `process.stdin.pipe(require("net").connect(process.argv[3], "127.0.0.1")).pipe(process.stdout)`,
    );
    const configFile = lab.config(`ProxyCommand '${process.execPath}' ${script} %r %p`);
    await letsIn({ ...pinned(), configFile });
    await failure(reach({ ...base, configFile, user: "a b" }), "unreachable", /cannot safely fill %r|ssh -G/);
    const broken = lab.config(`ProxyCommand sh -c 'echo no tunnel to %h >&2'`);
    await failure(reach({ ...base, configFile: broken }), "unreachable", /no tunnel to 127.0.0.1/);
  });

  test("with no ssh program, explicit fields and default keys are enough", async (t) => {
    const before = { PATH: process.env.PATH, HOME: process.env.HOME };
    t.after(() => Object.assign(process.env, before));
    Object.assign(process.env, { PATH: lab.dir, HOME: lab.dir });
    await letsIn({ ...pinned(), agent: false });
    mkdirSync(`${lab.dir}/.ssh`);
    copyFileSync(user.file, `${lab.dir}/.ssh/id_ed25519`);
    t.after(() => rmSync(`${lab.dir}/.ssh`, { recursive: true }));
    await letsIn({ ...pinned(), agent: false, privateKey: undefined });
  });

  test("a bad host name, config or ProxyJump loop is named before anything is dialled", async () => {
    for (const host of ["-V", "a b", ""]) await failure(reach({ ...base, host }), "unreachable", /not a host name/);
    await failure(reach({ ...base, configFile: lab.config("Prot 22") }), "unreachable", /Bad configuration option/);
    const loop = lab.config("Host a\nProxyJump b\nHost b\nProxyJump a");
    await failure(reach({ host: "a", configFile: loop }), "unreachable", /ProxyJump/);
  });

  test("a closed or silent port is unreachable, and ConnectTimeout sets the wait", async (t) => {
    await failure(reach({ ...base, port: await freePort() }), "unreachable", /127.0.0.1.*refused/);
    const manual = new ManualClock();
    const { port } = await listen(
      t,
      net.createServer(() => manual.advance(7 * SECOND)),
    );
    const configFile = lab.config("ConnectTimeout 7");
    await failure(connectSsh({ ...base, port, configFile }, manual), "unreachable", /no answer within 7s/);
  });

  test("logins that a crowded sshd sheds are tried again", async (t) => {
    let shed = 0;
    const crowded = net.createServer((socket) => {
      if (++shed === 1) socket.resetAndDestroy();
      else if (shed === 2) socket.end("Exceeded MaxStartups\r\n");
      else forward(socket, server.port);
    });
    await letsIn({ ...pinned(), port: (await listen(t, crowded)).port });
    assert.equal(shed, 3);
  });
});
