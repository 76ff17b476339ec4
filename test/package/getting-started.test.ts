// Follows docs/getting-started.md on each platform. `npm run test:installs` tries its two ways to install.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import path from "node:path";
import { test, type TestContext } from "node:test";
import { version } from "../../package.json";
import { startHypercore, startProxmox } from "../../provider/testing";
import { repoDir } from "../../tools/paths";
import { serveFiles } from "../images/fixtures";
import { lab, virsh } from "../lab/libvirt";
import { IMAGE } from "../sites/site";
import { needs } from "../support/needs";
import { start } from "../support/process";
import { createStack } from "../support/stack";

const page = readFileSync(path.join(repoDir, "docs/getting-started.md"), "utf8");

interface Host {
  env: NodeJS.ProcessEnv;
  fingerprint?: string;
  image: string;
  /** Those of the VM "web", if it runs. */
  cores(): Promise<number | undefined>;
}

/** The page's code blocks, without those of the other platforms. */
function blocksFor(platform: string) {
  const parts = page
    .split(/^(?=##+ )/m)
    .filter((part) => !part.startsWith("### ") || part.startsWith(`### ${platform}`));
  return [...parts.join("").matchAll(/^```(\w+)\n([^]*?)^```/gm)].map(([, kind, text]) => ({ kind, text }));
}

async function follow(t: TestContext, platform: string, host: Host) {
  const files = await serveFiles(t, { "debian.qcow2": readFileSync(host.image) });
  const stack = await createStack(t, { typescript: true, name: "dev", project: "first-vm", env: host.env });
  const mine = (line: string) =>
    line
      .replace(/https:\/\/cloud\S+/, files.url("debian.qcow2"))
      .replace(/\$\(cat .*\)/, lab.guestKey.publicKey)
      .replace("AB:CD:…", host.fingerprint ?? "")
      .replace("npx steadyvm", `node ${path.join(repoDir, "dist/cli/main.js")}`);
  const squeezed = (text: string) => text.replace(/\s+/g, " ").replace(/ :/g, ":");
  const cores: unknown[] = [];
  let [program, output] = ["", ""];

  for (const { kind, text } of blocksFor(platform)) {
    if (kind === "yaml") stack.write(text, "Pulumi.yaml");
    if (kind === "ts") stack.write((program = text));
    if (kind === "text")
      for (const line of text.split("\n"))
        assert.ok(squeezed(output).includes(squeezed(line).trim()), `${line}\n${output}`);
    const commands = kind === "sh" ? text.split("\n") : [];
    for (const line of commands.filter((each) => /^(npx|pulumi (config|up|preview|destroy))/.test(each))) {
      if (line === "pulumi preview") stack.write(program.replace("cores: 1", "cores: 2"));
      const { code, text: printed } = await start("sh", ["-c", mine(line)], { cwd: stack.dir, env: stack.env }).done;
      const asksForPin = host.fingerprint && /doctor \w+$/.test(line);
      assert.ok(asksForPin ? printed.includes(host.fingerprint!) : code === 0, `${line}\n${printed}`);
      output = printed;
      if (/^pulumi (up|preview|destroy)/.test(line)) cores.push(await host.cores());
    }
  }
  assert.deepEqual(cores, [1, 1, 2, undefined]);
}

test("the page names this version's tarball", () => assert.ok(page.includes(`pulumi-steadyvm-${version}.tgz`)));

test("Getting started works on Proxmox", needs("pulumi", "libvirt"), async (t) => {
  const sim = await startProxmox();
  t.after(() => sim.close());
  const running = () => sim.vms().find(({ name }) => name === "web")?.running;
  await follow(t, "Proxmox", {
    env: { PROXMOX_VE_ENDPOINT: sim.url, PROXMOX_VE_API_TOKEN: sim.addToken() },
    fingerprint: sim.fingerprint,
    image: IMAGE,
    cores: async () => running() && Number(running()?.cores ?? 1),
  });
});

test("Getting started works on HyperCore", needs("pulumi", "libvirt"), async (t) => {
  const sim = await startHypercore();
  t.after(() => sim.close());
  await follow(t, "Scale HyperCore", {
    env: { SC_HOST: sim.url, SC_USERNAME: sim.username, SC_PASSWORD: sim.password },
    fingerprint: sim.fingerprint,
    image: IMAGE,
    cores: async () => sim.vms().find(({ stored }) => stored.name === "web")?.running?.numVCPU,
  });
});

test("Getting started works on libvirt, with a real guest", needs("pulumi", "libvirt"), (t) =>
  follow(t, "libvirt", {
    env: { LIBVIRT_DEFAULT_URI: lab.uri },
    image: lab.tinyImage,
    cores: () => virsh("vcpucount", "web", "--live", "--active").then(Number, () => undefined),
  }),
);
