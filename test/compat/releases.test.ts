// What each release stored has to open in this one. A fixture is never edited: UPDATE=1 adds this version's.
import assert from "node:assert/strict";
import { appendFileSync, existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { type TestContext, test } from "node:test";
import { gunzipSync, gzipSync } from "node:zlib";
import { version } from "../../package.json";
import { repoDir } from "../../tools/paths";
import { tinyIso } from "../images/fixtures";
import { IMAGE, type Site } from "../sites/site";
import { needs } from "../support/needs";
import { start } from "../support/process";
import { createStack } from "../support/stack";
import { KEEPERS } from "./hypervisors";

const releases = path.join(__dirname, "releases");
const packBytes = (_: string, value: any) =>
  value?.type === "Buffer" ? { gzip: gzipSync(Buffer.from(value.data)).toString("base64") } : value;
const unpackBytes = (_: string, value: any) => (value?.gzip ? gunzipSync(Buffer.from(value.gzip, "base64")) : value);

function programFor({ platform, args }: Site) {
  const vm = JSON.stringify({ ...args.vm, memory: "64MiB", nics: [args.nic] });
  const headroom = {
    proxmox: "maxCores: 4,",
    libvirt: 'maxCores: 4, maxMemory: "1GiB", memory: "128MiB",',
    hypercore: "",
  }[platform];
  const onlyOnLibvirt = `
    new LibvirtNetwork("compat", { hypervisor, mode: "isolated", ipv4: "10.213.9.1/24" });
    new LibvirtPool("compat", { hypervisor, path: "/var/lib/libvirt/compat" });
    new ClonedVm("kept", {
      hypervisor, ...${vm}, cores: process.env.BEFORE_SNAPSHOT ? 2 : 1, disks: { boot: { size: "8MiB" } },
      snapshot: { before: "restart" },
    });`;
  return `
    const { ApiToken, ClonedVm, DiskImport, LibvirtNetwork, LibvirtPool, PowerState, ${platform} } = require("pulumi-steadyvm");
    const [edition, hypervisor] = [Number(process.env.EDITION ?? 1), ${platform}(${platform === "libvirt" ? "" : "{ tls: { insecure: true } }"})];
    const source = new DiskImport("base", { hypervisor, path: "base.qcow2" });
    const tools = new DiskImport("tools", { hypervisor, as: "iso", path: "tools.iso" });
    new ClonedVm("web", {
      hypervisor, source, ...${vm}, ${headroom} cdroms: { tools: { source: tools } }, cores: edition, description: "The shop", tags: ["shop"],
      disks: { data: { size: "1GiB" } }, cloudInit: { user: "ops", password: "throwaway" },
    });
    const vm = new ClonedVm("old", { hypervisor, ...${vm}, cores: 1, power: "unmanaged" });
    new PowerState("power", { hypervisor, vm, restartOn: edition, shutdown: { timeout: "1ms" } });
    ${args.token ? `new ApiToken("ci", { hypervisor, ...${JSON.stringify(args.token)}, rotateOn: edition });` : ""}
    ${platform === "libvirt" ? onlyOnLibvirt : ""}`;
}

async function project(t: TestContext, platform: Site["platform"]) {
  const keeper = await KEEPERS[platform]();
  t.after(() => keeper.site.close());
  return { ...keeper, stack: await createStack(t, { env: keeper.env }) };
}

async function record(t: TestContext, platform: Site["platform"], file: string) {
  const { site, stack, save } = await project(t, platform);
  const [program, image, iso] = [programFor(site), readFileSync(IMAGE), tinyIso()];
  stack.write(program);
  writeFileSync(path.join(stack.dir, "base.qcow2"), image);
  writeFileSync(path.join(stack.dir, "tools.iso"), iso);
  await stack.up({ env: { BEFORE_SNAPSHOT: "1" } });
  await stack.up();
  const { text } = await stack.exportState({ args: ["--show-secrets"] });
  const state = JSON.parse(text, (key, value) => (["sourcePosition", "stackTrace"].includes(key) ? undefined : value));
  const fixture = { program: program.split("\n"), image, iso, state, hypervisor: await save() };
  mkdirSync(path.dirname(file), { recursive: true });
  writeFileSync(file, `${JSON.stringify(fixture, packBytes, 1)}\n`);
  await stack.destroy();
}

async function open(t: TestContext, platform: Site["platform"], file: string) {
  const { program, image, iso, state, hypervisor } = JSON.parse(readFileSync(file, "utf8"), unpackBytes);
  const { site, stack, restore, count } = await project(t, platform);
  await restore(hypervisor);
  stack.write(program.join("\n"));
  stack.write(JSON.stringify(state), "state.json");
  writeFileSync(path.join(stack.dir, "base.qcow2"), image);
  if (iso) writeFileSync(path.join(stack.dir, "tools.iso"), iso);
  await stack.run(["stack", "import", "--file", "state.json"]);
  const facts = async () => ({ web: (await site.facts("web"))!, old: (await site.facts("old"))! });
  const [before, things] = [await facts(), await count()];

  assert.deepEqual((await stack.preview()).changes, []);
  await stack.refresh();
  assert.deepEqual([await facts(), await count()], [before, things]);

  if (hypervisor.snapshots) {
    await site.byHand.stop("kept");
    const restore = [
      path.join(repoDir, "dist/cli/main.js"),
      "restore",
      "libvirt",
      "--vm=kept",
      "--snapshot=steadyvm-1",
      "--yes",
    ];
    assert.match((await start(process.execPath, restore, { env: stack.env }).done).text, /is restored/);
    assert.equal((await site.facts("kept"))!.cores, 2);
  }

  // A new image, a reimage with another core, a restart on request, and a rotation.
  appendFileSync(path.join(stack.dir, "base.qcow2"), Buffer.alloc(512));
  await stack.up({ env: { EDITION: "2" } });
  const { web, old } = await facts();
  assert.deepEqual([web.id, web.power, web.cores, web.macs], [before.web.id, "running", 2, before.web.macs]);
  assert.notEqual(web.disks[0].id, before.web.disks[0].id);
  assert.deepEqual(web.disks[1], before.web.disks[1]);
  assert.deepEqual([web.starts, old.starts, old.power, await count()], [2, 2, "running", things]);

  await stack.destroy();
  assert.equal(await count(), 0);
}

for (const platform of ["proxmox", "hypercore", "libvirt"] as const) {
  const options = platform === "libvirt" ? needs("pulumi", "libvirt") : needs("pulumi");
  const fileOf = (release: string) => path.join(releases, release, `${platform}.json`);
  if (process.env.UPDATE && !existsSync(fileOf(version)))
    test(`${platform}: record ${version}`, options, (t) => record(t, platform, fileOf(version)));
  for (const release of new Set([...readdirSync(releases), version]))
    test(
      `${platform}: what ${release} stored previews as unchanged, refreshes, updates and is destroyed`,
      options,
      (t) => open(t, platform, fileOf(release)),
    );
}
