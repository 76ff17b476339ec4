// The tables of docs/changes.md: one for each resource, with a column for each platform.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { format } from "prettier";
import { repoDir } from "../../tools/paths";
import type { Site } from "../sites/site";
import type { Case } from "./forecast-cases";
import { NOT_THERE } from "./forecast-trial";

const FILE = path.join(repoDir, "docs/changes.md");
const COLUMNS = { proxmox: "Proxmox", libvirt: "libvirt", hypercore: "HyperCore" };

/** As the schemas name it: `disks.*.size`, `nics[].vlan`. */
export function generalised(argument: string) {
  return argument.replace(/\[\d+\]/, "[]").replace(/(disks|config|cdroms|pci|usb)\.\w+/, "$1.*");
}

export function labelOf({ path: argument, note }: Case) {
  return `\`${generalised(argument).replace(/^hypervisor\..*/, "hypervisor")}\`${note ? `, ${note}` : ""}`;
}

/** Checks one platform's column, or with UPDATE=1 rewrites it. */
export async function holdToDocs(resource: string, platform: Site["platform"], outcomes: Map<string, string>) {
  const text = readFileSync(FILE, "utf8");
  const table = new RegExp(`(?<=^## \`${resource}\`\\n[^|]*)^(\\|.*\\n)+`, "m");
  const lines = table.exec(text)![0].trim().split("\n").slice(2);
  const rows = lines.map((line) => line.split(/\s*\|\s*/).slice(1, -1));
  const column = Object.keys(COLUMNS).indexOf(platform) + 1;
  if (!process.env.UPDATE) {
    const documented = Object.fromEntries(rows.map((row) => [row[0], row[column]]));
    return assert.deepEqual(Object.fromEntries(outcomes), documented);
  }

  const updated = [...outcomes].map(([label, outcome]) => {
    const row = rows.find(([first]) => first === label) ?? [label, NOT_THERE, NOT_THERE, NOT_THERE];
    return row.with(column, outcome);
  });
  // What every platform has comes first.
  const rank = ([label]: string[]) => /(proxmox|libvirt|hypercore)\./.exec(label)?.[1] ?? "";
  updated.sort((one, other) => rank(one).localeCompare(rank(other)) || one[0].localeCompare(other[0], "en"));
  const all = [["A change of", ...Object.values(COLUMNS)], ["-", "-", "-", "-"], ...updated];
  const markdown = all.map((row) => `| ${row.join(" | ")} |\n`).join("");
  writeFileSync(FILE, await format(text.replace(table, markdown), { parser: "markdown" }));
}
