import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import path from "node:path";
import { test, type TestContext } from "node:test";
import { withLog } from "../../provider/log";
import { MINUTE, systemClock as clock } from "../../provider/time";
import { download, HttpClient } from "../../provider/transport/http";
import { connectSsh } from "../../provider/transport/ssh";
import { tempDir } from "../images/fixtures";
import { needs } from "../support/needs";
import { SECRET, webServer } from "./servers";
import { SshLab } from "./sshd";

/** The log of `work`. Nothing is redacted, so the transport itself has to keep secrets out. */
async function logOf(t: TestContext, work: () => Promise<unknown>) {
  const file = path.join(tempDir(t), "log");
  await withLog({ STEADYVM_LOG: file }, { subject: "test", redact: (line) => line }, work);
  const text = readFileSync(file, "utf8");
  assert.ok(!text.includes(SECRET), text);
  return text;
}

test("API calls and downloads are logged, without their credentials, queries or bodies", async (t) => {
  const { url } = await webServer(t, (request, response) =>
    response.writeHead(request.method === "GET" ? 404 : 200).end(SECRET),
  );
  const client = new HttpClient({ urls: [url], tls: {}, clock });
  t.after(() => client.close());
  const text = await logOf(t, async () => {
    await client.request({ method: "POST", path: `/start?${SECRET}`, headers: { Cookie: SECRET }, body: SECRET });
    await assert.rejects(download(`${url.replace("//", `//ops:${SECRET}@`)}/os.img?${SECRET}`, { clock }));
  });
  assert.match(text, /call POST http:\S+\/start, \d+ ms: 200/);
  assert.match(text, /call GET http:\S+\/os\.img, \d+ ms: 404/);
});

test("SSH logins and commands are logged, without a command's text or output", needs("sshd", "ssh"), async (t) => {
  const lab = new SshLab();
  t.after(() => lab.close());
  const [host, user] = [lab.key(), lab.key()];
  const { port } = await lab.sshd([host], [user]);
  const target = { host: "127.0.0.1", port, privateKey: user.text, hostKey: [host.fingerprint] };
  const text = await logOf(t, async () => {
    const connection = await connectSsh({ ...target, configFile: lab.config() }, clock);
    await connection.exec(`echo ${SECRET}; exit 3`, { timeout: MINUTE }).finally(() => connection.close());
  });
  assert.match(text, /call SSH login .* ms: ok/);
  assert.match(text, /call SSH command on .* ms: exit code 3/);
});
