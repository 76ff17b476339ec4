import assert from "node:assert/strict";
import { test } from "node:test";
import { startProxmox } from "../../provider/testing";
import { declaredStack, type Resources } from "../engine/declared";
import { tempFile } from "../images/fixtures";
import { needs } from "../support/needs";
import { steadyvm } from "./command";

const SECRET = "marker-5ecret";
const NASTY = "x @octocat #1 <img src=x> ` | [a](b)\n\u2028(drift) Ends stopped.";

const report = (input: string | Buffer, ...args: string[]) => steadyvm(["report", ...args], { input });
const rowsOf = (markdown: string) =>
  markdown
    .split("\n")
    .filter((line) => line.startsWith("| `"))
    .map((line) => line.split(/ ?\| ?/).slice(1, -1));

/** A real preview, with only the steps of these resources. */
function only(preview: string, ...names: string[]) {
  const json = JSON.parse(preview);
  const kept = ({ urn }: { urn?: string }) => names.some((name) => urn?.endsWith(`::${name}`));
  return JSON.stringify({ ...json, steps: json.steps.filter(kept), diagnostics: json.diagnostics.filter(kept) });
}

test("steadyvm report, on the real engine's previews", needs("pulumi"), async (t) => {
  const sim = await startProxmox();
  t.after(() => sim.close());
  sim.addVm({ name: "newer", template: true });
  for (const name of ["legacy", "nas"]) sim.addVm({ name, running: true });
  const hypervisor = { platform: "proxmox", url: sim.url, tls: { fingerprint: sim.fingerprint } };
  const stack = await declaredStack(t, hypervisor, { env: { PROXMOX_VE_API_TOKEN: sim.addToken() } });
  const vm = (args = {}) => ({ source: sim.template, ...args });

  const before: Resources = {
    ...Object.fromEntries(["db", "web", "batch", "cache", "idle", "gone", "ci", "renewed"].map((name) => [name, vm()])),
    files: vm({ disks: { data: { size: "1GiB" } } }),
    kept: vm({ onDelete: "keep" }),
  };
  const { gone: _gone, kept: _kept, ...staying } = before;
  const after: Resources = {
    ...staying,
    db: vm({ cores: 4, cloudInit: { password: SECRET, onChange: "rerun" } }),
    web: vm({ description: NASTY }),
    batch: vm({ power: "stopped" }),
    files: vm({ deleteDisks: ["data"] }),
    ci: vm({ source: "newer" }),
    renewed: vm({ cores: 2, options: { replaceOnChanges: ["cores"] } }),
    fresh: vm(),
    legacy: { adopt: "legacy" },
    "@octocat <b>|`": { type: "PowerState", vm: "nas" },
  };
  await stack.declare(before).up();
  const quiet = (await stack.preview()).stdout;
  sim.vm("cache").stop();
  const busy = (await stack.declare(after).preview()).stdout;
  const { stdout: markdown, code } = await report(busy);

  await t.test("the headline counts, and the table goes from worst to least", () => {
    assert.equal(code, 0);
    assert.equal(
      markdown.split("\n")[1],
      "### 1 VM is deleted, 1 is replaced, 1 loses a disk, 1 is reimaged, 1 stops, 2 restart, 1 starts, 1 is created, " +
        "1 is adopted, 1 changes live, 1 is kept but no longer managed, 1 changes in state only, data is erased on 4 VMs",
    );
    assert.deepEqual(
      rowsOf(markdown).map(([name, what, , ends]) => [name, what, ends].join(" ").trim()),
      [
        "`gone` **is deleted**",
        "`renewed` **is replaced** running",
        "`files` **loses a disk** running",
        "`ci` **is reimaged, restarts** running",
        "`batch` **stops** stopped",
        "`db` **restarts** running",
        "`cache` starts (drift) running",
        "`fresh` is created running",
        "`legacy` is adopted",
        "`web` changes live running",
        "`kept` is kept but no longer managed",
        "`@octocat <b>¦ˋ` changes in state only running",
      ],
    );
    assert.match(markdown, /`db` .*cores 1 -> 4/);
  });

  await t.test("secrets stay hidden, and users' text stays text", () => {
    assert.ok(!markdown.includes(SECRET));
    assert.match(markdown, /`web` .*@octocat #1 <img src=x>/);
    const outsideCode = markdown.replace("<!-- steadyvm report -->", "").replace(/`[^`\n]*`/g, "");
    assert.doesNotMatch(outsideCode, /[@<[`]|#\d|https?:/);
    assert.ok(rowsOf(markdown).every((cells) => cells.length === 4));
  });

  await t.test("--json gives the same as data, from a file that Windows saved", async () => {
    const file = tempFile(t, Buffer.from(`\uFEFF${busy.replaceAll("\n", "\r\n")}`));
    const { stdout } = await report("", file, "--json");
    const { headline, rows } = JSON.parse(stdout);
    assert.ok(markdown.includes(`### ${headline}\n`) && !stdout.includes(SECRET));
    assert.deepEqual(
      rows.filter((row: any) => row.losesDisk).map((row: any) => row.name),
      ["gone", "renewed", "files", "ci"],
    );
    const hazardsOf = (name: string) =>
      rows.find((row: any) => row.name === name).hazards.map(({ kind, path }: any) => `${kind} ${path}`.trim());
    assert.deepEqual(["gone", "files", "ci", "db", "cache", "web"].map(hazardsOf), [
      ["delete"],
      ["delete disk disks.data"],
      ["restart source", "reimage source"],
      ["restart cores", "restart cloudInit"],
      ["start power"],
      [],
    ]);
  });

  await t.test("each word of --fail-on catches its own, and nothing else", async () => {
    const all = "restart,stop,reimage,replace,delete";
    const caught = {
      db: "restart",
      batch: "stop",
      ci: "restart, reimage",
      renewed: "replace",
      gone: "delete",
      files: "delete",
    };
    for (const [name, words] of Object.entries(caught)) {
      const result = await report(only(busy, name), "--fail-on", all);
      assert.deepEqual([result.code, result.stderr], [1, `steadyvm: --fail-on caught: ${words}.\n`], name);
    }
    const pasted = only(busy, "db").replace("will restart", "\\u001b[33mwill\u00a0restart");
    assert.equal((await report(pasted, "--fail-on", "restart")).code, 1);
    assert.equal((await report(only(busy, "web", "cache", "fresh", "kept", "legacy"), "--fail-on", all)).code, 0);
    assert.equal((await report(only(busy, "db"), "--fail-on", "Stop, delete", "--fail-on=replace")).code, 0);
    for (const wrong of ["reboot", ""]) assert.equal((await report(quiet, "--fail-on", wrong)).code, 2);
  });

  await t.test("no change says so, and other providers' changes are counted", async () => {
    assert.equal((await report(quiet)).stdout, "<!-- steadyvm report -->\n### No changes\n");
    const foreign = only(busy, "db", "gone", "renewed").replaceAll("pulumi-nodejs:dynamic/steadyvm:ClonedVm", "a:b:C");
    const { stdout } = await report(foreign);
    assert.match(stdout, /### No VM changes\n\nOther providers' resources: /);
    assert.deepEqual(stdout.match(/\d to \w+/g)?.sort(), ["1 to delete", "1 to replace", "1 to update"]);
  });

  await t.test("1,000 VMs fit in one comment, with the worst first", async () => {
    const { steps, diagnostics, ...rest } = JSON.parse(only(busy, "web"));
    const many = (items: any[]) =>
      Array.from({ length: 999 }, (_, index) => items.map((item) => ({ ...item, urn: item.urn + index }))).flat();
    const gone = JSON.parse(only(busy, "gone")).steps;
    const { stdout } = await report(
      JSON.stringify({ ...rest, steps: [...many(steps), ...gone], diagnostics: many(diagnostics) }),
    );
    assert.ok(stdout.length <= 65_536);
    assert.match(stdout, /### 1 VM is deleted, 999 change live/);
    assert.equal(rowsOf(stdout)[0][0], "`gone`");
    assert.equal(rowsOf(stdout).length + Number(/And (\d+) more/.exec(stdout)?.[1]), 1000);
  });

  await t.test("Pulumi's own flags change nothing, and the terminal shows no trace of the data", async () => {
    const args = ["--logflow", "--tracing", `file:${stack.dir}/trace`];
    stack.declare({ ...before, db: vm({ cores: 4 }), web: vm({ onDelete: "keep" }) });
    assert.equal((await report((await stack.preview({ args })).stdout, "--fail-on", "restart")).code, 1);
    const { text } = await stack.up({ args });
    assert.match(text, /will restart: cores 1 -> 4/);
    assert.doesNotMatch(text, /[\u2002-\u2009]/);
    assert.equal(sim.vm("db").running?.cores, "4");
    await stack.declare({ ...before, db: vm({ cores: 4 }) }).up();
  });

  await t.test("a forecast that didn't arrive exits with 2, and never reads as no change", async () => {
    for (const name of ["db", "legacy", "@octocat <b>|`"]) {
      const silent = JSON.stringify({ ...JSON.parse(only(busy, name)), diagnostics: [] });
      for (const input of [silent, only(busy, name).replace(/[\u2002-\u2009]{6}/, "")]) {
        const result = await report(input, "--fail-on", "restart");
        assert.equal(result.code, 2, name);
        assert.match(
          result.stdout,
          /### Incomplete: 1 resource could not be checked[^]*forecast is not in the preview/,
        );
      }
    }
  });

  await t.test("a preview that is not whole exits with 2, and never reads as no changes", async () => {
    const failed = await stack.declare({ ...before, db: vm({ node: "no @where" }) }).preview({ expectFailure: true });
    const cases: [string | Buffer, RegExp][] = [
      [failed.stdout, /The preview failed[^]*`[^`]*there is no node "no @where"/],
      ["\n", /is empty/],
      [busy.slice(0, busy.length / 2), /is cut off/],
      ["Previewing update (test):", /not JSON/],
      ["{}", /not a finished preview/],
      [busy.replaceAll('"op": "update"', '"op": "recycle"'), /has the step "recycle"/],
      [Buffer.from(`\uFEFF${quiet}`, "utf16le"), /UTF-16/],
    ];
    for (const [input, why] of cases) {
      const result = await report(input);
      assert.equal(result.code, 2);
      assert.match(result.stdout, /^<!-- steadyvm report -->\n### No forecast/);
      assert.match(result.stdout, why);
    }
  });

  await sim.down();
  await t.test("a hypervisor that doesn't answer exits with 2", async () => {
    const result = await report((await stack.declare(before).preview()).stdout);
    assert.equal(result.code, 2);
    assert.match(result.stdout, /### Incomplete: 10 resources could not be checked[^]*> Not checked: .*127\.0\.0\.1/);
  });

  await t.test("an offline preview says so, and up refuses to be offline", async () => {
    const env = { STEADYVM_OFFLINE: "1", PROXMOX_VE_API_TOKEN: "" };
    const preview = await stack.declare({ ...before, db: vm({ cores: 2 }) }).preview({ env });
    const result = await report(preview.stdout);
    assert.equal(result.code, 0);
    assert.match(result.stdout, /### 1 VM restarts, no disk is lost\n\nThis is an \*\*offline\*\* forecast/);
    assert.match((await stack.up({ env, expectFailure: true })).text, /STEADYVM_OFFLINE is for previews only/);
  });
});
