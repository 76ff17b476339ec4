import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import path from "node:path";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { promisify } from "node:util";
import * as pulumi from "@pulumi/pulumi";
import { parse } from "yaml";
import { repoDir } from "../../tools/paths";
import { tempDir } from "../images/fixtures";
import { needs } from "../support/needs";
import { webServer } from "../transport/servers";
import { COMMAND } from "./command";

const run = promisify(execFile);
const example = (file: string) => path.join(repoDir, "examples", file);

test("the GitHub workflows pass actionlint", needs("actionlint"), async () => {
  assert.equal((await run("actionlint", ["ci/github.yml", "ci/github-deploy.yml"].map(example))).stdout, "");
});

test("the GitLab deployment gets the report of its own merge request, or none", async (t) => {
  const replies: Record<string, unknown> = {
    "/repository/commits/merged/merge_requests": [
      { iid: 4, state: "opened" },
      { iid: 3, state: "merged" },
    ],
    "/repository/commits/pushed/merge_requests": [],
    "/merge_requests/3": { head_pipeline: { id: 30 } },
    "/pipelines/30/jobs?per_page=100": [
      { id: 301, name: "lint" },
      { id: 300, name: "preview" },
    ],
    "/jobs/300/artifacts/approved.json": { rows: [] },
  };
  const server = await webServer(t, ({ url }, response) =>
    response.end(JSON.stringify(replies[url!.replace("/projects/7", "")])),
  );
  const { script } = parse(readFileSync(example("ci/gitlab.yml"), "utf8")).deploy;
  const lines = ["npm() { :; }", 'pulumi() { cat "$STEADYVM_APPROVED" || true; }', ...script];
  const cwd = tempDir(t);
  const deploy = async (CI_COMMIT_SHA: string) => {
    const env = {
      ...process.env,
      CI_API_V4_URL: server.url,
      CI_PROJECT_ID: "7",
      CI_COMMIT_SHA,
      COMMENT_TOKEN: "token",
    };
    return (await run("sh", ["-ec", lines.join("\n")], { cwd, env })).stdout;
  };
  assert.equal(await deploy("merged"), '{"rows":[]}');
  assert.equal(await deploy("pushed"), "No approved report was found.\n");
});

test("the GitLab job keeps one note up to date, and fails on what it gates", async (t) => {
  const MARKER = "<!-- steadyvm report -->";
  // More than a page, and all of them imitations by somebody else.
  const notes = Array.from({ length: 120 }, (_, id) => ({ id, author: { id: 2 }, body: MARKER }));
  async function gitlab(request: IncomingMessage, response: ServerResponse) {
    const { pathname, searchParams } = new URL(request.url!, "http://localhost");
    const route = `${request.method} ${pathname.replace("/projects/7/merge_requests/3", "")}`;
    const reply = (body: unknown) => response.end(JSON.stringify(body));
    const [size, page] = ["per_page", "page"].map((name) => Number(searchParams.get(name)));
    if (request.headers["private-token"] !== "token") return response.writeHead(401).end();
    if (route === "GET /user") return reply({ id: 1 });
    if (route === "GET /notes") return reply(notes.slice(size * (page - 1), size * page));
    const { body } = (await json(request)) as { body: string };
    if (route === "POST /notes") return reply(notes.push({ id: notes.length, author: { id: 1 }, body }));
    const note = notes.find(({ id, author }) => route === `PUT /notes/${id}` && author.id === 1);
    return note ? reply(Object.assign(note, { body })) : response.writeHead(403).end();
  }
  const server = await webServer(t, (request, response) => void gitlab(request, response));

  const cwd = tempDir(t);
  mkdirSync(path.join(cwd, "node_modules/.bin"), { recursive: true });
  writeFileSync(path.join(cwd, "package.json"), "{}");
  const shim = `#!/bin/sh\nexec node "${COMMAND}" "$@"`;
  writeFileSync(path.join(cwd, "node_modules/.bin/steadyvm"), shim, { mode: 0o755 });
  const { script, after_script: afterScript } = parse(readFileSync(example("ci/gitlab.yml"), "utf8")).preview;
  const ci = { CI_API_V4_URL: server.url, CI_MERGE_REQUEST_PROJECT_ID: "7", CI_MERGE_REQUEST_IID: "3" };

  async function job(preview: string) {
    const env = { ...process.env, ...ci, COMMENT_TOKEN: "token", PREVIEW: preview, npm_config_offline: "true" };
    const shell = (lines: string[]) => run("sh", ["-ec", lines.join("\n")], { cwd, env });
    const standIns = ["npm() { :; }", 'pulumi() { printf %s "$PREVIEW"; test -n "$PREVIEW"; }'];
    const code = await shell([...standIns, ...script]).then(
      () => 0,
      (error) => error.code,
    );
    await shell(afterScript);
    return [code, ...notes.slice(120).map(({ body }) => body.split("\n")[1])];
  }

  const deletion = { op: "delete", urn: "urn:pulumi:prod::site::pulumi-nodejs:dynamic/steadyvm:ClonedVm::db" };
  assert.deepEqual(await job('{"changeSummary":{"same":1}}'), [0, "### No changes"]);
  assert.deepEqual(await job(JSON.stringify({ steps: [deletion], changeSummary: { delete: 1 } })), [
    1,
    "### 1 VM is deleted, data is erased on 1 VM",
  ]);
  assert.equal(JSON.parse(readFileSync(path.join(cwd, "approved.json"), "utf8")).rows[0].urn, deletion.urn);
  assert.deepEqual(await job(""), [2, "### No forecast"]);
});

test("examples/provision gives each command the guest's login, and reruns one for a new image", async () => {
  const commands = new Map<string, any>();
  const progress = new EventEmitter();
  const declared = once(progress, "declared");
  await pulumi.runtime.setMocks(
    {
      call: ({ inputs }) => inputs,
      newResource({ type, name, inputs }) {
        if (type === "command:remote:Command" && commands.set(name, inputs).size === 2) progress.emit("declared");
        return { id: `${name}-id`, state: { ...inputs, ipv4: "192.0.2.10" } };
      },
    },
    "provision",
  );
  const config = { imageUrl: "https://example.com/debian.qcow2", publicKey: "public", privateKey: "private" };
  pulumi.runtime.setAllConfig(
    Object.fromEntries(Object.entries(config).map(([key, value]) => [`provision:${key}`, value])),
  );
  await import("../../examples/provision/index.js");
  await declared;

  for (const { connection } of commands.values()) {
    assert.ok(pulumi.runtime.isRpcSecret(connection));
    const { host, user, privateKey } = pulumi.runtime.unwrapRpcSecret(connection);
    assert.deepEqual([host, user, privateKey], ["192.0.2.10", "ops", "private"]);
  }
  assert.deepEqual(commands.get("enrol").triggers, ["web-id"]);
  assert.deepEqual(commands.get("install").triggers, ["web-id", "debian-id"]);
});
