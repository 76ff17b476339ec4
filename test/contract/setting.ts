import assert from "node:assert/strict";
import { IMAGE, type Site, type VmFacts } from "../sites/site";
import { Program, type ProgramOptions } from "../support/program";

/** A program with one image and one VM, declared but not yet applied. */
export function declareWeb(site: Site, args: object = {}, options: ProgramOptions = {}, name = "web") {
  const { hypervisor, clock, platforms } = site;
  const program = new Program({ clock, platforms, ...options });
  const source = program.image("base", { hypervisor, path: IMAGE, ...site.args.image });
  const hardware = { cores: 1, memory: "128MiB", disks: { data: { size: "1GiB" } }, nics: [site.args.nic] };
  const web = program.vm("web", { hypervisor, name, source, ...hardware, ...site.args.vm, ...args });
  return { program, source, web };
}

export async function factsOf(site: Site, name = "web"): Promise<VmFacts> {
  const facts = await site.facts(name);
  assert.ok(facts, `there is no VM called ${name}`);
  return facts;
}

/** Where the site can count starts. */
export function assertStarts(before: VmFacts, after: VmFacts, count: number) {
  if (before.starts !== undefined) assert.equal(after.starts! - before.starts, count, "starts");
}
