import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import path from "node:path";
import { test, type TestContext } from "node:test";
import { HypercoreApi } from "../../provider/drivers/hypercore/api";
import { Site } from "../../provider/drivers/hypercore/site";
import { COLLECTIONS } from "../../provider/drivers/hypercore/wire";
import { systemClock } from "../../provider/time";
import { needs, sharedDir } from "../support/needs";
import { failure, SECRET, webServer } from "../transport/servers";

const web = { uuid: "1", name: "web", description: "", tags: "", numVCPU: 1, mem: 2 ** 30, state: "RUNNING" };
const devices = { bootDevices: [], blockDevs: [], netDevs: [] };

/** A cluster that holds these VMs, each with these differences from "web". */
async function siteWith(t: TestContext, ...differences: object[]) {
  const vms = differences.map((each) => ({ ...web, ...devices, ...each }));
  const { url } = await webServer(t, (request, response) => {
    const [, collection, uuid] = request.url!.replace("/rest/v1", "").split("/");
    response.end(JSON.stringify(collection === "VirDomain" ? vms.filter((vm) => !uuid || vm.uuid === uuid) : []));
  });
  const api = new HypercoreApi({ urls: [url], logins: [{ username: "ops", password: SECRET }] } as never, systemClock);
  t.after(() => api.close());
  return new Site(api);
}

const observe = async (site: Site, name: string) => site.describe((await site.find(name))[0]);

test("fields that we don't read may be anything", async (t) => {
  const site = await siteWith(t, { labels: null, uiState: 7, addedInVersion12: { a: [] } });
  assert.equal((await observe(site, "web")).power, "running");
});

test("an unknown power state is an error, for that VM alone", async (t) => {
  const site = await siteWith(t, { state: "BLOCKED" }, { uuid: "2", name: "odd", state: "HIBERNATED" });
  await failure(observe(site, "odd"), "refused", /"odd" the unknown power state "HIBERNATED"/);
  assert.equal((await observe(site, "web")).power, "running");
});

test("a reply that lacks a field is an error that names it, and quotes no value", async (t) => {
  await failure((await siteWith(t, { blockDevs: undefined })).all(), "refused", /\/VirDomain .*0\.blockDevs/);
  await failure((await siteWith(t, { mem: SECRET })).all(), "refused", /0\.mem: .*expected number/);
});

test("the vendor's sample replies parse", needs("shared"), () => {
  const samples = {
    Cluster: "Cluster.partial",
    Node: "Node.assembled",
    TaskTag: "TaskTag.error",
    User: "User.assembled",
    VirDomain: "VirDomain.assembled",
    VirtualDisk: "VirtualDisk",
  } as const;
  for (const [collection, name] of Object.entries(samples)) {
    const [item] = [
      JSON.parse(readFileSync(path.join(sharedDir, `reference/hypercore/payloads/${name}.json`), "utf8")),
    ].flat();
    assert.ifError(COLLECTIONS[collection as keyof typeof samples].safeParse(item).error);
  }
});
