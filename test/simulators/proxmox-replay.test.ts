import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { test, type TestContext } from "node:test";
import { needs } from "../support/needs";
import { givenProxmox, versions, type Given, type Sending } from "./proxmox-client";
import { compactRecordings, fixturePath, Numbering, recordedSteps, type Step } from "./proxmox-recordings";
import { recordedFiles, recordedNode, scenes, type Scene } from "./proxmox-scenes";

type Request = NonNullable<Step["request"]>;

/** Serves the stand-in files, and points the steps at them and their checksums. */
async function withDownloads(t: TestContext, steps: Step[]): Promise<Step[]> {
  const files = recordedFiles();
  const server = createServer(({ url = "" }, response) => {
    const file = files[url.slice(1)];
    if (!file) return void response.writeHead(404, "File not found").end();
    const type = url.endsWith(".xz") ? "application/x-xz" : "application/octet-stream";
    response.writeHead(200, { "content-type": type, "content-length": file.length }).end(file);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());

  let text = JSON.stringify(steps).replaceAll(
    /127\.0\.0\.1:80(80|99)/g,
    `127.0.0.1:${(server.address() as AddressInfo).port}`,
  );
  for (const [scenario, n, name] of [
    ["09", 4, "d.qcow2"],
    ["09", 20, "d.raw.zst"],
    ["09", 25, "d.raw"],
    ["20", 13, "b.iso"],
  ] as const) {
    const checksum = steps.find((step) => step.scenario === scenario && step.n === n)?.request?.params?.checksum;
    if (checksum) text = text.replaceAll(checksum, createHash("sha256").update(files[name]).digest("hex"));
  }
  return JSON.parse(text);
}

/** Turns a recording's name for a credential into headers. */
function credentials({ sim, send, token }: Given) {
  const secrets = new Map<string, string>();
  let users = 0;
  let current = "";

  async function logIn(username: string, password: string) {
    const { data } = (await send("POST /access/ticket", { username, password })).body;
    return { cookie: `PVEAuthCookie=${data.ticket}`, csrfpreventiontoken: data.CSRFPreventionToken as string };
  }

  /** Each attempt at an operation starts with a new user, who is granted one privilege more each time. */
  function leastPrivileged(granted?: string[]) {
    if (granted?.length === 0) {
      sim.addUser(`lp${++users}@pve`);
      current = sim.addToken(`lp${users}@pve!tk`);
    }
    for (const [privilege, path] of (granted ?? []).slice(-1).map((grant) => grant.split(" on "))) {
      sim.addRole(`r${privilege}`, [privilege]);
      sim.grant(`lp${users}@pve`, path, `r${privilege}`);
    }
    return current;
  }

  function newestToken() {
    const { tokenid, secret } = sim.tokens().at(-1)!;
    return `${tokenid}=${secret}`;
  }

  async function headersFor({ auth, granted }: Request): Promise<Record<string, string>> {
    const root = () => logIn("root@pam", sim.password);
    const withToken = (credential: string) => ({ authorization: `PVEAPIToken=${credential}` });
    if (auth.startsWith("ci-token-"))
      return withToken(`ci@pve!${auth.slice(-2)}=${secrets.get(`ci@pve!${auth.slice(-2)}`)}`);
    const ways: Record<string, () => Record<string, string> | Promise<Record<string, string>>> = {
      none: () => ({}),
      "root-ticket": root,
      "ci-ticket": () => logIn("ci@pve", "fake-ci-password"),
      "cookie-without-csrf": async () => ({ cookie: (await root()).cookie }),
      "cookie-with-bad-csrf": async () => ({ ...(await root()), csrfpreventiontoken: "0:bad" }),
      "bad-cookie": () => ({ cookie: "PVEAuthCookie=bad" }),
      "bad-token": () => withToken("root@pam!full=bad"),
      "root-token-privsep0": () => token,
      token: () => withToken(granted ? leastPrivileged(granted) : newestToken()),
    };
    return ways[auth]();
  }

  /** After a rotation, the recording tries the old secret once more. */
  function noteSecrets({ n }: Step) {
    for (const { tokenid, secret } of n === 49 ? [] : sim.tokens()) secrets.set(tokenid, secret);
  }

  return { headersFor, noteSecrets, logIn };
}

function multipart({ filename, ...fields }: Record<string, string>, special: string): Buffer {
  const part = (disposition: string, content: string) =>
    `--cut\r\nContent-Disposition: form-data; ${disposition}\r\n\r\n${content}\r\n`;
  const file = part(`name="filename"; filename="${filename}"`, "\0".repeat(Number(/(\d+)-byte/.exec(special)![1])));
  const others = Object.entries(fields).map(([name, value]) => part(`name="${name}"`, value));
  return Buffer.from(
    [...(special.includes("file part first") ? [file, ...others] : [...others, file]), "--cut--\r\n"].join(""),
  );
}

function encode({ params = {}, encoding, special = "" }: Request, auth: Record<string, string>): [object, Sending] {
  const headers = { ...auth };
  const type = /Content-Type: ([^,]+)/.exec(special)?.[1];
  if (type) headers["content-type"] = type;
  if (special.includes("chunked")) headers["transfer-encoding"] = "chunked";
  if (special.includes("as a form body")) return [{}, { headers, body: new URLSearchParams(params).toString() }];
  const typed = (contentType: string, body: string | Uint8Array): [object, Sending] => [
    {},
    { headers: { ...headers, "content-type": contentType }, body },
  ];
  if (special.startsWith("multipart")) return typed("multipart/form-data; boundary=cut", multipart(params, special));
  if (encoding === "json") return typed("application/json", JSON.stringify(params));

  const long = (value: unknown) => String(value).replace(/^<(\d+) characters>$/, (_, count) => "x".repeat(count));
  const pairs = Object.entries(params).flatMap(([name, value]) => [value].flat().map((item) => [name, long(item)]));
  return [pairs, { headers }];
}

/** Trims a body as the recording's was trimmed. */
function trimmed(body: any, { dataKeysFilteredTo: keys, dataRowsFilteredTo: rows }: NonNullable<Step["response"]>) {
  if (!body?.data) return body;
  const pick = (row: object) =>
    keys ? Object.fromEntries(Object.entries(row).filter(([key]) => new RegExp(`^(${keys})$`).test(key))) : row;
  if (!keys && !rows) return body;
  if (!Array.isArray(body.data)) return { ...body, data: pick(body.data) };
  return { ...body, data: body.data.filter(rowsNamed(rows)).map(pick) };
}

/** A recording names the rows that it kept by their ids, or says that it kept the staged ones. */
function rowsNamed(names?: string) {
  if (names === undefined) return () => true;
  if (/pending|staged/.test(names)) return (row: object) => "pending" in row || "delete" in row;
  if (names === "drives, boot") return (row: any) => /^((ide|sata|scsi)\d+|boot)$/.test(row.key);
  if (names === "usb") return (row: any) => row.key.startsWith("usb");
  const range = /^vmid (\d+)-(\d+)$/.exec(names);
  if (range) return (row: any) => row.vmid >= Number(range[1]) && row.vmid <= Number(range[2]);
  const ids = names.replace(/^vmid /, "").split(", ");
  return (row: any) =>
    ids.includes(String(row.key ?? row.roleid ?? row.userid ?? row.poolid ?? row.vmid ?? row.volid?.split("/").pop()));
}

async function replay(given: Given, scene: Scene, steps: Step[]) {
  const { sim, clock, send, outcome } = given;
  const { headersFor, noteSecrets, logIn } = credentials(given);
  const [real, simulated] = [new Numbering(), new Numbering()];
  const pids = new Map<number, number>();
  const laterChecks: (() => Promise<void>)[] = [];
  const compare = (step: Step, actual: unknown, expected: unknown) => {
    const skipped = scene.unsimulated?.[step.n];
    const kept = (value: unknown) =>
      JSON.parse(JSON.stringify(value, (key, field) => (skipped?.test(key) ? undefined : field)));
    const [a, b] = [simulated.comparable(kept(actual)), real.comparable(kept(expected))];
    const label = `${step.n}: ${step.request?.method} ${step.request?.path}`;
    assert.deepEqual({ [label]: a }, { [label]: b });
  };

  let began: number | undefined;
  for (const step of steps) {
    if (began !== undefined) await clock.pass(began + step.at * 1000 - clock.now());
    for (const [when, act] of Object.entries(scene.byHand ?? {})) {
      if (/^\d+$/.test(when) ? Number(when) === step.n : step.note?.includes(when)) await act(given);
    }
    began ??= clock.now();
    const { response, task } = step;
    if (!step.request || !response) continue;

    noteSecrets(step);
    const request = real.translate(step.request, simulated);
    if (pids.has(request.params?.pid)) request.params.pid = pids.get(request.params.pid);
    if (request.params?.password?.includes("FAKE-TICKET")) {
      request.params.password = (await logIn("root@pam", sim.password)).cookie.replace("PVEAuthCookie=", "");
    }
    const { status, reason, body, text } = await send(
      `${request.method} ${request.path}`,
      ...encode(request, await headersFor(request)),
    );
    if (request.path.endsWith("/agent/exec") && response.body?.data) pids.set(response.body.data.pid, body.data?.pid);
    if (scene.leftOut?.[step.n] ?? scene.leftOut?.[`${step.n} on ${sim.version}`]) continue;
    const expected = { status: response.status, reason: response.reason, body: response.body ?? response.bodyText };
    compare(step, { status, reason, body: trimmed(body, response) ?? text }, expected);

    if (!task) continue;
    const checkTask = async () => compare(step, await outcome(body.data), task.exitstatus);
    if (task.awaitedAfterStep ?? scene.together?.includes(step.n)) laterChecks.push(checkTask);
    else await checkTask();
  }
  for (const check of laterChecks) await check();
}

for (const version of versions) {
  const recorded = recordedSteps(version);

  test(`the ${version} fixture is a faithful copy of the recordings`, needs("shared"), () => {
    assert.equal(readFileSync(fixturePath(version), "utf8"), compactRecordings(version));
  });

  for (const scenario of new Set(recorded.map((step) => step.scenario))) {
    const scene = scenes[scenario];
    const steps = recorded.filter((step) => step.scenario === scenario);
    const downloads = steps.some(({ request }) => request?.params?.url);
    test(`answers as Proxmox VE ${version} did: ${scene.about}`, downloads ? needs("xz", "zstd") : {}, async (t) => {
      const given = await givenProxmox(t, { ...recordedNode, ...scene.options, version });
      await replay(given, scene, downloads ? await withDownloads(t, steps) : steps);
    });
  }
}
