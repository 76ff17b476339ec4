import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { schemaProblems } from "../support/hypercore-schema";
import { needs, sharedDir } from "../support/needs";
import { base64, binary, GiB, givenCluster, presets } from "./hypercore-client";

const reference = (file: string) => JSON.parse(readFileSync(path.join(sharedDir, "reference/hypercore", file), "utf8"));

for (const preset of presets) {
  test(`every operation in the vendor's schema is served in its shape (${preset})`, needs("shared"), async (t) => {
    const { sim, send, get, done, act, clone, pass } = await givenCluster(t, {
      preset,
      shares: [{ uri: "smb://files.example.com/vms" }],
    });
    sim.addSnapshotSchedule("nightly");
    const vm = await clone({ name: "web", cloudInitData: { userData: base64("#cloud-config") } });
    const on = { virDomainUUID: vm.uuid };
    const copy = { options: {}, template: { ...on, type: "VIRTIO_DISK", capacity: GiB } };
    const pathURI = "smb://files.example.com/vms/web";

    const blank = await done("POST /VirDomain", { dom: { name: "blank" }, options: {} });
    const disk = await done("POST /VirDomainBlockDevice", copy.template);
    const nic = await done("POST /VirDomainNetDevice", on);
    const snapUUID = await done("POST /VirDomainSnapshot", { domainUUID: vm.uuid, label: "before" });
    const user = await done("POST /User", { username: "ci", password: "long enough to pass" });
    const iso = await done("POST /ISO", { name: "a.iso", size: 3, readyForInsert: false });
    const image = await done("PUT /VirtualDisk/upload?filename=a.img&filesize=3", Buffer.from("abc"), binary);
    pass(60);
    await send(`PUT /ISO/${iso}/data`, Buffer.from("abc"), binary);
    await done(`POST /VirtualDisk/${image}/attach`, copy);
    await done(`POST /VirDomainBlockDevice/${disk}/clone`, { ...copy, snapUUID });
    await done(`POST /VirDomain/${vm.uuid}/export`, { target: { pathURI } });
    await done("POST /VirDomain/import", { source: { pathURI }, template: { name: "imported" } });
    await act(vm, "START");
    pass(60);

    const made = { VirDomain: blank, VirDomainBlockDevice: disk, VirDomainNetDevice: nic, User: user, ISO: iso };
    const deletable = { ...made, VirDomainSnapshot: snapUUID, VirtualDisk: image };
    for (const name of [...Object.keys(deletable), "Cluster", "Node", "Role", "VirDomainSnapshotSchedule"]) {
      const [first] = await get(`/${name}`);
      assert.deepEqual(await get(`/${name}/${first.uuid}`), [first]);
      await get(`/${name}/missing`);
    }
    await act(vm, "STOP");
    for (const [name, uuid] of Object.entries(made)) await done(`PATCH /${name}/${uuid}`, {});
    for (const [name, uuid] of Object.entries(deletable)) await done(`DELETE /${name}/${uuid}`);
    await Promise.all(["/ping", "/TaskTag", "/TaskTag/0"].map(get));
    await send("POST /login", { username: sim.username, password: sim.password });
    await send("POST /logout");

    assert.deepEqual(sim.requests.flatMap(schemaProblems), []);
    const operations = Object.entries<object>(reference("api-schema.json").paths).flatMap(([template, methods]) =>
      Object.keys(methods).flatMap((method) => (method === "parameters" ? [] : `${method} /rest/v1${template}`)),
    );
    const served = sim.requests.filter(({ status }) => status === 200).map(({ method, path }) => `${method} ${path}`);
    const isServed = (operation: string) =>
      served.some((line) => new RegExp(`^${operation.replace(/\{\w+\}/, "[^/]+")}$`, "i").test(line));
    assert.deepEqual(
      operations.filter((operation) => !isServed(operation)),
      [],
    );
  });
}

test("the schema check names each way in which an exchange can be wrong", needs("shared"), () => {
  const headers = { "content-type": "application/json" };
  const problems = (line: string, params: Record<string, unknown>, answer = {}) => {
    const [method, url] = line.split(" ") as [string, string];
    return schemaProblems({ method, path: `/rest/v1${url}`, headers, params, ...answer }).join("\n");
  };
  const withUuid = { dom: { blockDevs: [{ uuid: "x", type: "IDE_DISK", capacity: 1 }] }, options: {} };

  assert.equal(problems("PATCH /VirDomain/1", { body: { numVCPU: 2 } }), "");
  assert.match(problems("PATCH /VirDomain/1", { body: { numVCPU: "2" } }), /numVCPU must be integer/);
  assert.match(problems("PATCH /VirDomain/1", { body: { state: "RUNNING" } }), /additional properties state/);
  assert.match(problems("POST /VirDomain", { body: withUuid }), /uuid may not be in a request/);
  assert.match(problems("POST /VirDomain/action", { body: { virDomainUUID: "1" } }), /must be array/);
  assert.match(problems("GET /VirDomain", { name: "web" }), /unknown query parameter name/);
  assert.match(problems("PUT /VirtualDisk/upload", { filename: "a.img" }), /lacks the query parameter filesize/);
  assert.match(problems("PUT /VirDomain/1", {}), /no such operation/);
  assert.match(problems("GET /VirDomain", {}, { status: 200, reply: [{ state: "OFF" }] }), /state must be equal/);
  assert.match(problems("GET /VirDomain", {}, { status: 200, reply: [{ pending: true }] }), /properties pending/);
  assert.match(
    problems("GET /User", {}, { status: 200, reply: [{ username: "a", password: "b" }] }),
    /password may not/,
  );
  assert.match(problems("GET /User", {}, { status: 409, reply: {} }), /undocumented status 409/);
});

test("the schema check accepts replies captured from real clusters", needs("shared"), () => {
  const captures = { "TaskTag.error": "/TaskTag/1", "TaskTag.complete": "/TaskTag/1", VirtualDisk: "/VirtualDisk" };
  for (const [file, url] of Object.entries(captures)) {
    const reply = reference(`payloads/${file}.json`);
    assert.deepEqual(schemaProblems({ method: "GET", path: `/rest/v1${url}`, params: {}, status: 200, reply }), []);
  }
});

test("error bodies are word for word those captured from real clusters", needs("shared"), async (t) => {
  const { sim, send } = await givenCluster(t);
  const { internal, badShare, schemaViolation, badGateway } = reference("payloads/errors.json");
  const exportIt = `POST /VirDomain/${sim.vm("template").uuid}/export`;

  assert.deepEqual((await send("DELETE /VirDomain/missing")).data, internal.json);
  assert.deepEqual((await send(exportIt, { target: { pathURI: "smb://192.0.2.50/share/path" } })).data, badShare.json);
  assert.equal((await send(exportIt, { target: {} })).data, schemaViolation.text);
  sim.updateNode(0, "502");
  assert.ok((await send("GET /ping")).data.startsWith(badGateway.textPrefix));
});
