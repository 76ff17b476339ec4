// Every secret argument gets a marker, which must then turn up nowhere that people can read.
import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { test, type TestContext } from "node:test";
import { decodeRecord } from "../../provider/record/record-format";
import { Findings, prepare } from "../../provider/resources/inputs";
import { APPLIED_KEY } from "../../provider/schema/hidden";
import { virsh } from "../lab/libvirt";
import { libvirtSite } from "../sites/libvirt";
import { IMAGE, type Site } from "../sites/site";
import { needs } from "../support/needs";
import type { Program, Run } from "../support/program";
import { webServer } from "../transport/servers";
import { on, SIMULATORS } from "./setting";

const privateKey = generateKeyPairSync("rsa", { modulusLength: 2048 })
  .privateKey.export({ type: "pkcs1", format: "pem" })
  .toString();
const marked = (what: string) => `${what} "m@rk/er"`;
const [URL_PASSWORD, SMB_PASSWORD] = [marked("url"), marked("smb")];
const login = (who: string) => ({ user: "ops", password: marked(who), privateKey, passphrase: marked(`${who} key`) });
const MARKERS = [
  ...["cloud-init", "user-data", "guest", "guest key", "ssh", "ssh key", "wrong"].map(marked),
  URL_PASSWORD,
  SMB_PASSWORD,
  privateKey.split("\n")[5],
];

/** Inside longer base64, a text is spelt in one of three ways, by where it begins. */
function spellings(secret: string) {
  const base64 = ["", " ", "  "].map((lead) => btoa(lead + secret).slice(lead ? 4 : 0, -4));
  const url = encodeURIComponent(secret);
  return [secret, JSON.stringify(secret).slice(1, -1), url, url.replaceAll("%20", "+"), ...base64];
}

/** Marks as secret just what the program's side would. */
function withSecrets(args: object) {
  const found = new Findings();
  prepare(args, found);
  return [args, { secrets: found.secrets }] as const;
}

/** Gives a check of all that a run left in sight. `onHypervisor` reads the VMs' descriptions and records. */
function watch(t: TestContext, program: Program, secrets: string[], onHypervisor: () => Promise<string>) {
  const [outer, dir] = [tmpdir(), mkdtempSync(path.join(tmpdir(), "steadyvm-secrets-"))];
  process.env.TMPDIR = dir;
  const logFile = path.join(dir, "steadyvm.log");
  program.options.env = { STEADYVM_LOG: logFile };
  t.after(() => ((process.env.TMPDIR = outer), rmSync(dir, { recursive: true })));

  return async ({ messages, error }: Run) => {
    const stored = [...program.state.values()].map(({ id, outputs }) => ({ ...outputs, id, [APPLIED_KEY]: "" }));
    const files = readdirSync(dir, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
    const vms = await onHypervisor();
    const records = (vms.match(/\b1\.[\w-]{40,}/g) ?? []).flatMap((text) => decodeRecord(text) ?? []);
    assert.ok(records.length > 0);
    const places = {
      log: readFileSync(logFile, "utf8"),
      messages,
      error,
      vms,
      records: JSON.stringify(records),
      outputs: JSON.stringify(stored),
      files: files.map(({ parentPath, name }) => readFileSync(path.join(parentPath, name), "latin1")).join(),
    };
    for (const kind of ["call ", "plan for ", "step "]) assert.ok(places.log.includes(`: ${kind}`), kind);
    for (const [place, text] of Object.entries(places))
      for (const form of [...MARKERS, ...secrets].flatMap(spellings))
        assert.ok(!text.includes(form), `${form} is in the ${place}: ${text}`);
  };
}

/** A success, a rollback and a failure. No `waitFor` is given, so no guest is dialled. */
async function life(t: TestContext, site: Site, program: Program, hypervisor: object, check: (run: Run) => unknown) {
  const server = await webServer(t, ({ url }, response) =>
    url === "/first.qcow2" ? response.end(readFileSync(IMAGE)) : response.writeHead(401).end(),
  );
  const image = (name: string) => {
    const url = `${server.url.replace("//", `//ci:${encodeURIComponent(URL_PASSWORD)}@`)}/${name}.qcow2`;
    return program.image(name, ...withSecrets({ hypervisor, url, ...site.args.image }));
  };
  const web = { hypervisor, ...site.args.vm, source: image("first"), cores: 1, memory: "64MiB", guest: login("guest") };
  program.vm("web", ...withSecrets({ ...web, cloudInit: { user: "ops", password: marked("cloud-init") } }));
  await check(await program.up());

  const onChange = site.platform === "hypercore" ? "ignore" : "rerun";
  const cloudInit = { userData: `#cloud-config\npassword: '${marked("user-data")}'\n`, onChange };
  const restartGroup = { name: "web", healthy: `echo '${marked("guest")}'; exit 1`, timeout: "1ms" };
  program.vm("web", ...withSecrets({ ...web, cores: 2, cloudInit, restartGroup }));
  const rollback = await program.up({ expectFailure: true });
  assert.match(rollback.error, /saying "\[secret\]".*running on its old settings/);
  await check(rollback);

  program.edit("web", { cloudInit: undefined, restartGroup: undefined });
  image("forbidden");
  const failure = await program.up({ expectFailure: true });
  assert.match(failure.error, /401/);
  await check(failure);
  program.remove("forbidden");
}

test("no secret shows on Proxmox", async (t) => {
  const { site, program, hypervisor } = await on(t, SIMULATORS.proxmox);
  const { sim } = site;
  const token = sim.addToken();
  const secrets = [sim.password, token.split("=")[1]];
  const check = watch(t, program, secrets, async () => JSON.stringify(sim.vms().map(({ config }) => config)));
  await life(t, site, program, { ...hypervisor, username: undefined, password: undefined, token }, check);

  sim.faults.refuse({ method: "PUT", path: "/config", times: Infinity }, 400, `bad ${sim.password}, ${token}`);
  program.vm("web", ...withSecrets({ hypervisor: { ...hypervisor, ssh: login("ssh") }, description: "new" }));
  const echoed = await program.up({ expectFailure: true });
  assert.match(echoed.error, /bad \[secret\], \[secret\]/);
  await check(echoed);
});

test("no secret shows on HyperCore", async (t) => {
  const { site, program, hypervisor } = await on(t, SIMULATORS.hypercore);
  const { sim } = site;
  const texts = async () => JSON.stringify(sim.vms().map(({ stored }) => [stored.description, stored.tags]));
  const check = watch(t, program, [sim.password], texts);
  await life(t, site, program, hypervisor, check);

  const smb = { url: "smb://files.example.com/exports/till", username: "ci", password: SMB_PASSWORD };
  program.image("till", ...withSecrets({ hypervisor, smb }));
  program.vm("other", ...withSecrets({ hypervisor: { ...hypervisor, password: marked("wrong") } }));
  const failure = await program.up({ expectFailure: true });
  assert.equal(failure.errors.length, 2);
  await check(failure);
});

test("no secret shows on libvirt", needs("libvirt"), async (t) => {
  const { site, program, hypervisor } = await on(t, libvirtSite);
  const check = watch(t, program, [], () => virsh("dumpxml", "web", "--inactive"));
  await life(t, site, program, hypervisor, check);
});
