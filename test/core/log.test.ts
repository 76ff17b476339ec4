import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { tempDir } from "../images/fixtures";
import { on, SIMULATORS } from "./setting";

test("a bug of ours says how to get the log, and only the log has its stack", async (t) => {
  const { site, declare, facts } = await on(t, SIMULATORS.proxmox);
  const program = declare({ source: site.template, cores: 1 });
  await program.up();
  program.options.wrap = (driver) => ({
    ...driver,
    vms: { ...driver.vms, apply: () => Promise.reject(new TypeError("x is not a function")) },
  });
  const STEADYVM_LOG = path.join(tempDir(t), "steadyvm.log");
  const { error } = await program.edit("web", { cores: 2 }).up({ expectFailure: true, env: { STEADYVM_LOG } });
  assert.match(error, /a bug in pulumi-steadyvm: x is not a function.*STEADYVM_LOG=.*The VM is running/);
  assert.doesNotMatch(error, /\n\s+at /);

  const log = readFileSync(STEADYVM_LOG, "utf8");
  assert.match(log, /update VM "web": call GET .*, \d+ ms: /);
  assert.match(
    log,
    /plan for a VM that is running: writeRecord; checkStop; apply cores \(nextStart\); stop; start; awaitReady/,
  );
  assert.match(log, /unexpected error: TypeError: x is not a function\n\s+at /);
  assert.equal((await facts()).power, "running");
});

test("a log that can't be written is refused before anything is changed", async (t) => {
  const { site, declare } = await on(t, SIMULATORS.proxmox);
  const env = { STEADYVM_LOG: path.join(tempDir(t), "missing", "steadyvm.log") };
  assert.match((await declare({ source: site.template }).up({ expectFailure: true, env })).error, /STEADYVM_LOG can't/);
  assert.equal(await site.facts("web"), undefined);
});

test("the hint about the guest agent comes with the timeout, and not while a guest boots", async (t) => {
  const { site, declare } = await on(t, SIMULATORS.proxmox);
  site.sim.guests.agent = false;
  const run = await declare({ source: site.template, waitFor: { ip: true, timeout: "30s" } }).up({
    expectFailure: true,
  });
  assert.match(run.error, /no address\. Is its guest agent running\?/);
  assert.match(run.progress.join(), /waiting for the guest/);
  assert.doesNotMatch(run.progress.join(), /agent/);
});
