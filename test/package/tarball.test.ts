import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { startProxmox } from "../../provider/testing";
import { repoDir } from "../../tools/paths";
import { tempDir } from "../images/fixtures";
import { IMAGE } from "../sites/site";
import { needs } from "../support/needs";
import { createStack } from "../support/stack";
import { install, pack, packNext } from "./installed";

test(
  "the tarball does the main job outside the checkout, as CommonJS, an ES module and with tsx, and is upgraded",
  needs("pulumi"),
  async (t) => {
    const scratch = tempDir(t);
    const [dir, tarball, sim] = [path.join(scratch, "project"), pack(scratch), await startProxmox()];
    t.after(() => sim.close());
    install(tarball, dir, ["tsx"]);
    assert.match(
      execFileSync(process.execPath, [path.join(dir, "node_modules/pulumi-steadyvm/dist/cli/main.js"), "--help"], {
        encoding: "utf8",
      }),
      /report/,
    );

    const names = "{ ClonedVm, DiskImport, proxmox }";
    const body = (cores: number) => `
    const hypervisor = proxmox({ tls: { fingerprint: "${sim.fingerprint}" } });
    const source = new DiskImport("base", { hypervisor, path: ${JSON.stringify(IMAGE)} });
    new ClonedVm("web", { hypervisor, source, cores: ${cores}, memory: "1GiB" });`;
    const env = { PROXMOX_VE_ENDPOINT: sim.url, PROXMOX_VE_API_TOKEN: sim.addToken() };
    const stack = await createStack(t, { dir, env, program: `const ${names} = require("pulumi-steadyvm");${body(1)}` });
    const loaders = async () => (await stack.exportState()).resources.flatMap(({ inputs }) => inputs?.__provider ?? []);
    await stack.up();
    const expected = ["diskImport", "clonedVm"].map(
      (kind) => `exports.handler=()=>require("pulumi-steadyvm/host").${kind}`,
    );
    assert.deepEqual(await loaders(), expected);

    stack.write('{ "type": "module" }', "package.json");
    stack.write(`import ${names} from "pulumi-steadyvm";${body(2)}`);
    await stack.up();
    assert.deepEqual([sim.vm("web").running?.cores, sim.vm("web").starts, await loaders()], ["2", 2, expected]);

    stack.write('{ "type": "module", "main": "main.ts" }', "package.json");
    stack.write(`import ${names} from "pulumi-steadyvm"; const typed: number = 1;${body(2)}`, "main.ts");
    stack.write('throw new Error("the TypeScript program was to run");');
    const next = packNext(scratch);
    install(next.tarball, dir);
    const requests = sim.requests.length;
    assert.deepEqual((await stack.preview({ env: { NODE_OPTIONS: "--import tsx" } })).changes, []);
    await next.runs(() => stack.refresh());
    assert.ok(sim.requests.slice(requests).every(({ method }) => method === "GET"));
    await next.runs(() => stack.destroy());
    assert.deepEqual(
      sim.vms().map(({ name }) => name),
      ["template"],
    );
  },
);

test("the tarball holds the built code and no more, and publint and attw find nothing", (t) => {
  const tool = (name: string, ...args: string[]) =>
    spawnSync(path.join(repoDir, "node_modules/.bin", name), args, { encoding: "utf8" });
  const tarball = pack(tempDir(t));
  const files = execFileSync("tar", ["-tzf", tarball], { encoding: "utf8" }).trim().split("\n");
  const others = files.filter((file) => !/^package\/dist\/.*\.(js|d\.ts)$/.test(file));
  assert.deepEqual(others.sort(), ["package/LICENSE", "package/README.md", "package/package.json"]);
  for (const { status, stdout } of [
    tool("publint", "--strict", tarball),
    tool("attw", "--no-definitely-typed", tarball),
  ])
    assert.equal(status, 0, stdout);
});

test("the examples, and the manual's programs, compile against the tarball's types", async (t) => {
  const scratch = tempDir(t);
  const dir = path.join(scratch, "project");
  install(pack(scratch), dir, ["@pulumi/command", "@types/node"]);
  const tracked = execFileSync("find", ["README.md", "docs", "examples", "-name", "*.md", "-o", "-name", "*.ts"], {
    cwd: repoDir,
    encoding: "utf8",
  });
  mkdirSync(path.join(dir, "samples"));
  const samples = tracked
    .trim()
    .split("\n")
    .flatMap((file) => {
      const text = readFileSync(path.join(repoDir, file), "utf8");
      const blocks = file.endsWith(".ts")
        ? [text]
        : [...text.matchAll(/^```ts\n([^]*?)^```/gm)].map(([, code]) => code);
      return blocks.map((code, index) => [`${file.replace(/\W/g, "-")}-${index}.mts`, code]);
    });
  const mistakes = `
    import { ClonedVm, proxmox } from "pulumi-steadyvm";
    const hypervisor = proxmox();
    // @ts-expect-error a size needs a unit
    new ClonedVm("a", { hypervisor, memory: 2048 });
    // @ts-expect-error a misspelt argument
    new ClonedVm("b", { hypervisor, cpus: 2 });
    // @ts-expect-error no such state
    new ClonedVm("c", { hypervisor, power: "on" });
    // @ts-expect-error disks are keyed by name
    new ClonedVm("d", { hypervisor, disks: [{ size: "1GiB" }] });`;
  assert.ok(samples.length >= 8);
  for (const [name, code] of [...samples, ["mistakes.mts", mistakes]])
    writeFileSync(path.join(dir, "samples", name), code);

  const compilerOptions = {
    strict: true,
    noEmit: true,
    module: "node20",
    target: "es2022",
    types: ["node"],
    skipLibCheck: true,
  };
  writeFileSync(path.join(dir, "tsconfig.json"), JSON.stringify({ compilerOptions, include: ["samples"] }));
  try {
    execFileSync(path.join(repoDir, "node_modules/.bin/tsc"), { cwd: dir, encoding: "utf8" });
  } catch (error) {
    assert.fail((error as { stdout: string }).stdout);
  }
});
