// Turns the doc comments into docs/reference.md.
import { format } from "prettier";
import type { Export, Member } from "./public-api";

const RESOURCES = ["ClonedVm", "DiskImport", "PowerState", "ApiToken"];
const HYPERVISORS = { proxmox: "ProxmoxArgs", libvirt: "LibvirtArgs", hypercore: "HypercoreArgs" };

const INTRODUCTION = `# Reference

This page is made from the doc comments, which your editor also shows. [What a change takes](changes.md) says for each
argument and platform whether a change is live, restarts or is refused.

Every argument also takes a promise or a Pulumi output. A \`Size\` is a number and a binary unit, as in \`"8GiB"\`. A
\`Duration\` is like \`"90s"\` or \`"1h30m"\`. \`OneOrMore\` is one value or a list.`;

/** `Input<Input<string>[]>` reads better as `string[]`. */
function unwrapped(type: string): string {
  const start = /\b(In|Out)put</.exec(type);
  if (!start) return type;
  let end = start.index + start[0].length;
  for (let depth = 1; depth > 0; end++) depth += { "<": 1, ">": -1 }[type[end]!] ?? 0;
  return unwrapped(type.slice(0, start.index) + type.slice(start.index + start[0].length, end - 1) + type.slice(end));
}

export function reference(all: Export[]): Promise<string> {
  const named = (name: string): Export => all.find((each) => each.name === name)!;
  const blocks = new Set<Export>();

  function item({ name, optional, type, doc }: Member, required: string): string {
    const text = `\`${unwrapped(type)}\``;
    const block = all.find((each) => each.kind === "interface" && new RegExp(`\\b${each.name}\\b`).test(type));
    if (block) blocks.add(block);
    return `- **${name}** (${block ? `[${text}](#${block.name.toLowerCase()})` : text}${optional ? "" : required}). ${doc}`;
  }
  const list = ({ members }: Export, required = ", required"): string =>
    members.map((each) => item(each, required)).join("\n");

  const parts = [
    INTRODUCTION,
    ...RESOURCES.flatMap((name) => {
      const [resource, args] = [named(name), named(`${name}Args`)];
      return [`## ${name}`, resource.doc, args.doc, list(args), "Its outputs:", list(resource, "")];
    }),
    ...Object.entries(HYPERVISORS).flatMap(([name, args]) => [`## ${name}()`, named(name).doc, list(named(args))]),
    "## Nested types",
  ];
  // The set grows while it is walked, as one block names another.
  for (const block of blocks)
    parts.push(`### ${block.name}`, block.doc, list(block, block.name.endsWith("Args") ? undefined : ""));
  return format(parts.join("\n\n"), { parser: "markdown" });
}
