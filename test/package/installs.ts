// Usage: npm run test:installs
// Installs the package as users do, so unlike `npm test` it needs the npm registry, and conda-forge for Node 22.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import path from "node:path";
import { type TestContext, test } from "node:test";
import { promisify } from "node:util";
import { peerDependencies } from "../../package.json";
import { startProxmox } from "../../provider/testing";
import { installFromCondaForge } from "../../tools/conda";
import { repoDir } from "../../tools/paths";
import { pulumiEnv } from "../../tools/pulumi";
import { tempDir } from "../images/fixtures";
import { needs } from "../support/needs";
import { createStack } from "../support/stack";
import { pack, packNext } from "./installed";

const OLDEST_SDK = `@pulumi/pulumi@${peerDependencies["@pulumi/pulumi"].replace("^", "")}`;
const NEWEST_SDK = `@pulumi/pulumi@${peerDependencies["@pulumi/pulumi"]}`;
const NAMES = "{ ClonedVm, proxmox }";
const BODY = `new ClonedVm("web", {
  hypervisor: proxmox({ tls: { insecure: true } }), source: "template", cores: Number(process.env.CORES),
});`;

async function setting(t: TestContext, node: 20 | 22) {
  const [scratch, sim] = [tempDir(t), await startProxmox()];
  t.after(() => sim.close());
  const here = process.versions.node.startsWith(`${node}.`);
  const bin = here ? path.dirname(process.execPath) : await installFromCondaForge(`nodejs=${node}`);
  const { PATH, ...rest } = pulumiEnv(path.join(scratch, "state"));
  const env = {
    ...rest,
    PATH: [bin, PATH].join(path.delimiter),
    PULUMI_NODEJS_TRANSPILE_ONLY: "false",
    PROXMOX_VE_ENDPOINT: sim.url,
    PROXMOX_VE_API_TOKEN: sim.addToken(),
    CORES: "1",
  };
  const dir = path.join(scratch, "project");
  const write = (file: string, text: string) => {
    mkdirSync(path.dirname(path.join(dir, file)), { recursive: true });
    writeFileSync(path.join(dir, file), text);
  };
  const sh = async (line: string, more = {}) =>
    (await promisify(execFile)("sh", ["-c", line], { cwd: dir, env: { ...env, ...more } })).stdout;
  write("package.json", "{}");
  assert.match(await sh("node --version"), new RegExp(`^v${node}\\.`));

  async function mainJob(up: (env: NodeJS.ProcessEnv) => Promise<unknown>) {
    assert.match(await sh("npx --no -- steadyvm --help"), /Usage: steadyvm/);
    for (const CORES of ["1", "2"]) await up({ CORES });
    assert.deepEqual([sim.vm("web").running?.cores, sim.vm("web").starts], ["2", 2]);
  }
  return { scratch, sim, dir, env, write, sh, mainJob };
}

test("npm, the tarball, TypeScript, Node 20, the oldest SDK", needs("pulumi"), async (t) => {
  const { scratch, dir, env, write, sh, mainJob } = await setting(t, 20);
  await sh(`npm install ${pack(scratch)} ${OLDEST_SDK} typescript@5 @types/node@20`);
  // As `pulumi new typescript` writes it.
  const compilerOptions = { strict: true, target: "es2020", module: "commonjs", moduleResolution: "node" };
  write("tsconfig.json", JSON.stringify({ compilerOptions, files: ["index.ts"] }));
  const program = `import ${NAMES} from "pulumi-steadyvm"; ${BODY}`;
  const stack = await createStack(t, { dir, env, program, typescript: true });
  await mainJob((more) => stack.up({ env: more }));
});

test("npm, a git URL, CommonJS, Node 20, the newest SDK for it", needs("pulumi"), async (t) => {
  const { dir, env, sh, mainJob } = await setting(t, 20);
  await sh(`npm install git+file://${repoDir} @pulumi/pulumi@3.248.0`);
  const stack = await createStack(t, { dir, env, program: `const ${NAMES} = require("pulumi-steadyvm"); ${BODY}` });
  await mainJob((more) => stack.up({ env: more }));
});

test("pnpm, an ES module, Node 22, and upgrades of the SDK and the library", needs("pulumi"), async (t) => {
  const { scratch, sim, dir, env, write, sh, mainJob } = await setting(t, 22);
  const add = (...packages: string[]) => sh(`npx --yes pnpm@10 add ${packages.join(" ")}`);
  write("package.json", '{ "type": "module" }');
  await add(pack(scratch), OLDEST_SDK);
  const stack = await createStack(t, { dir, env, program: `import ${NAMES} from "pulumi-steadyvm"; ${BODY}` });
  await mainJob((more) => stack.up({ env: more }));

  const next = packNext(scratch);
  const requests = sim.requests.length;
  await add(
    next.tarball,
    (await sh(`npm view '${NEWEST_SDK}' _id --json`))
      .match(/@pulumi[^"]+/g)!
      .sort()
      .at(-1)!,
  );
  t.diagnostic(`SDK ${await sh(`node -p 'require("@pulumi/pulumi/package.json").version'`)}`);
  assert.deepEqual((await stack.preview({ env: { CORES: "2" } })).changes, []);
  await next.runs(() => stack.refresh());
  assert.ok(sim.requests.slice(requests).every(({ method }) => method === "GET"));
  await next.runs(() => stack.destroy());
  assert.equal(sim.vms().length, 1);
});

test("a workspace, the Automation API, Node 22, the newest SDK", needs("pulumi"), async (t) => {
  const { scratch, write, sh, mainJob } = await setting(t, 22);
  write("package.json", '{ "workspaces": ["infra"] }');
  write("infra/package.json", '{ "name": "infra" }');
  await sh(`npm install --workspace infra ${pack(scratch)} '${NEWEST_SDK}'`);
  write(
    "infra/deploy.js",
    `const { LocalWorkspace } = require("@pulumi/pulumi/automation");
    const ${NAMES} = require("pulumi-steadyvm");
    const program = async () => { ${BODY} };
    LocalWorkspace.createOrSelectStack({ projectName: "inline", stackName: "test", program }).then((stack) => stack.up());`,
  );
  await mainJob((more) => sh("cd infra && node deploy.js", more));
});
