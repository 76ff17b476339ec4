import assert from "node:assert/strict";
import { cpSync, mkdtempSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { repoDir } from "../../tools/paths";

/** Faults that other tools have had, each as one edit to our source. */
export const BUGS: Record<string, { file: string; from: string; to: string }> = {
  "start only if this run stopped it": {
    file: "apply/executor.ts",
    from: "      if (!step) return plan;",
    to: '      if (step?.do === "start" && !this.tries.has("stop") && job.record.pendingUpdate) return plan;\n$&',
  },
  "skip the rollback": {
    file: "apply/recover.ts",
    from: "if (meantToRun && tracker.record.pendingUpdate)",
    to: "if (false as boolean)",
  },
  "repeat a clone whose reply was lost": {
    file: "apply/create.ts",
    from: "again ? await leftBy(context, left ? nameOf(left) : request.name, record) : left",
    to: "undefined",
  },
  'take "unreachable" for "deleted"': {
    file: "operations/vm/index.ts",
    from: "hypervisor.driver.vms.observe(memory.vm));",
    to: "hypervisor.driver.vms.observe(memory.vm)).catch(() => undefined);",
  },
};

/** A copy of the checkout with one bug in it. */
export function plant(name: string): string {
  const copy = mkdtempSync(path.join(tmpdir(), "steadyvm-bug-"));
  for (const part of ["provider", "test", "tools", "package.json", "tsconfig.json"])
    cpSync(path.join(repoDir, part), path.join(copy, part), { recursive: true });
  symlinkSync(path.join(repoDir, "node_modules"), path.join(copy, "node_modules"));
  const { file, from, to } = BUGS[name];
  const source = readFileSync(path.join(copy, "provider", file), "utf8");
  assert.ok(source.includes(from), `${file} no longer has the line that "${name}" replaces`);
  writeFileSync(path.join(copy, "provider", file), source.replace(from, to));
  return copy;
}
