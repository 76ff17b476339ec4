import assert from "node:assert/strict";
import { once } from "node:events";
import net from "node:net";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { after, before, describe, test, type TestContext } from "node:test";
import { SteadyError } from "../../provider/errors";
import { MINUTE, systemClock as clock } from "../../provider/time";
import { ChannelRefused, connectSsh, shellQuote, type SshTarget } from "../../provider/transport/ssh";
import { needs } from "../support/needs";
import { failure, forward, listen, SECRET } from "./servers";
import { SshLab } from "./sshd";

const timeout = MINUTE;

describe("an SSH connection", needs("sshd", "ssh"), () => {
  let lab: SshLab;
  let target: SshTarget;

  before(async () => {
    lab = new SshLab();
    const [host, user] = [lab.key(), lab.key()];
    const { port } = await lab.sshd([host], [user], "MaxSessions 3");
    target = { host: "127.0.0.1", port, privateKey: user.text, hostKey: [host.fingerprint], configFile: lab.config() };
  });
  after(() => lab.close());

  async function connect(t: TestContext, overrides: Partial<SshTarget> = {}) {
    const connection = await connectSsh({ ...target, ...overrides }, clock);
    t.after(() => connection.close());
    return connection;
  }

  test("gives a command's output and exit code, and feeds it input", async (t) => {
    const ssh = await connect(t);
    const result = await ssh.exec("cat; echo oops >&2; exit 3", { stdin: "é", timeout });
    assert.deepEqual(result, { code: 3, stdout: "é", stderr: "oops\n" });
    assert.equal((await ssh.exec("cat", { timeout })).stdout, "");
    assert.equal((await ssh.exec("kill -TERM $$", { timeout })).code, 143);
    const large = () => Readable.from(Array(128).fill(Buffer.alloc(2 ** 16)));
    assert.equal(Number((await ssh.exec("wc -c", { stdin: large(), timeout })).stdout), 2 ** 23);
    assert.equal((await ssh.exec("exit 4", { stdin: large(), timeout })).code, 4);
  });

  test("keeps quoted text as text", async (t) => {
    const words = ["", "it's", "$(echo x) `echo y` $HOME", "a\nb", "*", "-n", '\\"; é'];
    const { stdout } = await (await connect(t)).exec(`printf '%s|' ${words.map(shellQuote).join(" ")}`, { timeout });
    assert.equal(stdout, `${words.join("|")}|`);
  });

  test("runs more commands at once than MaxSessions allows", async (t) => {
    const ssh = await connect(t);
    const numbers = Array.from({ length: 12 }, (_, index) => `${index}\n`);
    const results = await Promise.all(numbers.map((stdin) => ssh.exec("cat", { stdin, timeout })));
    assert.deepEqual(
      results.map(({ stdout }) => stdout),
      numbers,
    );
  });

  test("stays usable after a command times out, floods or loses its input", async (t) => {
    const ssh = await connect(t);
    const endless = new Readable({ read() {} });
    await failure(ssh.exec(`cat # ${SECRET}`, { stdin: endless, timeout: 200 }), "timeout", /did not end/);
    await failure(ssh.exec("cat /dev/zero", { timeout }), "refused", /16 MiB/);
    const broken = new Readable().destroy(new SteadyError("refused", "The checksum differs."));
    await failure(ssh.exec("cat", { stdin: broken, timeout }), "refused", /checksum/);
    assert.equal((await ssh.exec("echo ok", { timeout })).stdout, "ok\n");
  });

  test("carries bytes both ways to a command, a Unix socket and a TCP port", async (t) => {
    const echo = () => net.createServer((socket) => socket.pipe(socket));
    const unix = echo().listen(`${lab.dir}/echo`);
    t.after(() => unix.close());
    const { port } = await listen(t, echo());
    const ssh = await connect(t);
    for (const channel of [
      await ssh.spawn("cat"),
      await ssh.openSocket(`${lab.dir}/echo`),
      await ssh.openTcp("127.0.0.1", port),
    ]) {
      channel.end("ping");
      assert.equal(await text(channel), "ping");
    }
    const refusal = await failure(ssh.openSocket(`${lab.dir}/missing`), "unreachable", /missing.*socket exists/);
    assert.ok(refusal instanceof ChannelRefused);
  });

  test("reports its loss to listeners, running commands and later calls", async (t) => {
    const relay = await listen(
      t,
      net.createServer((socket) => forward(socket, target.port!)),
    );
    const ssh = await connect(t, { jump: [{ ...target, port: relay.port }] });
    let closes = 0;
    ssh.onClose(() => closes++);
    const stdin = new Readable({ read() {} });
    const running = ssh.exec("cat", { stdin, timeout });
    await once(stdin, "resume");
    relay.sockets[0]!.resetAndDestroy();
    await failure(running, "unreachable", /was lost/);
    await failure(ssh.exec("true", { timeout }), "unreachable", /was lost/);
    ssh.close();
    assert.deepEqual([ssh.closed, closes], [true, 1]);
  });
});
