import assert from "node:assert/strict";
import { once } from "node:events";
import path from "node:path";
import { test, type TestContext } from "node:test";
import { connect } from "node:tls";
import { repoDir } from "../../tools/paths";
import { start } from "../support/process";

function steadyvm(t: TestContext, ...args: string[]) {
  const running = start(process.execPath, [path.join(repoDir, "dist/cli/main.js"), ...args], {
    cwd: repoDir,
    env: process.env,
  });
  t.after(() => running.killTree());
  return running;
}

const FIELDS = {
  proxmox: ["url", "username", "password", "fingerprint", "node", "template", "storage", "network"],
  hypercore: ["url", "username", "password", "fingerprint", "template"],
};

for (const [platform, fields] of Object.entries(FIELDS)) {
  test(`simulate ${platform} --json prints one line and serves until Ctrl-C`, async (t) => {
    const running = steadyvm(t, "simulate", platform, "--json");
    await running.waitFor(/\n/);
    const details = JSON.parse(running.text());
    assert.deepEqual(Object.keys(details), fields);

    const { hostname, port } = new URL(details.url);
    assert.equal(hostname, "127.0.0.1");
    const socket = connect({ host: hostname, port: Number(port), rejectUnauthorized: false });
    await once(socket, "secureConnect");
    assert.equal(socket.getPeerCertificate().fingerprint256, details.fingerprint);
    socket.destroy();

    running.interrupt();
    const { code, text } = await running.done;
    assert.deepEqual([code, text], [0, `${JSON.stringify(details)}\n`]);
  });
}

for (const [args, code, expected] of [
  ["--help", 0, /simulate +Serve/],
  ["simulate --help", 0, /--json/],
  ["simulte", 1, /no command "simulte"/],
  ["simulate vmware", 1, /no simulator for "vmware"/],
  ["simulate proxmox --jsno", 1, /Unknown option '--jsno'/],
  ["simulate proxmox --release 7", 1, /must be 8.4 or 9.2/],
] as const) {
  test(`steadyvm ${args} explains itself`, async (t) => {
    const result = await steadyvm(t, ...args.split(" ")).done;
    assert.equal(result.code, code);
    assert.match(result.text, expected);
    assert.doesNotMatch(result.text, /^\s+at /m);
  });
}
