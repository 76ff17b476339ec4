import { type Effect, EFFECTS, type Row, type Summary } from "./summary";

/** By this, a workflow finds its earlier comment. */
const MARKER = "<!-- steadyvm report -->";
/** GitHub takes 65,536 characters. */
const BUDGET = 60_000;
const LONGEST_CELL = 600;

/** The verb for one, and for many. */
const PHRASES: Record<Effect, [string, string]> = {
  delete: ["is deleted", "are deleted"],
  replace: ["is replaced", "are replaced"],
  "delete disk": ["loses a disk", "lose a disk"],
  reimage: ["is reimaged", "are reimaged"],
  stop: ["stops", "stop"],
  restart: ["restarts", "restart"],
  start: ["starts", "start"],
  "delete snapshot": ["loses a snapshot", "lose a snapshot"],
  create: ["is created", "are created"],
  adopt: ["is adopted", "are adopted"],
  disconnect: ["cuts its guests off", "cut their guests off"],
  "change live": ["changes live", "change live"],
  forget: ["is kept but no longer managed", "are kept but no longer managed"],
  "update state": ["changes in state only", "change in state only"],
};

const NOUNS: Record<string, string> = {
  ClonedVm: "VM",
  PowerState: "VM",
  DiskImport: "image",
  ApiToken: "token",
  LibvirtNetwork: "network",
  LibvirtPool: "pool",
};

/** In a code span nothing is markup, a link or a mention. Only a backtick, a pipe or a line break could end one. */
export function literal(text: string): string {
  const cut = text.length > LONGEST_CELL ? `${text.slice(0, LONGEST_CELL)}…` : text;
  const flat = cut
    .replace(/[\p{Cc}\p{Cf}\s]+/gu, " ")
    .replaceAll("`", "ˋ")
    .replaceAll("|", "¦")
    .trim();
  return flat ? `\`${flat}\`` : "";
}

function count(number: number, noun: string): string {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

export function headline({ rows, others, unchecked }: Summary): string {
  const parts: string[] = [];
  let lastNoun = "";
  for (const noun of new Set(Object.values(NOUNS))) {
    for (const effect of EFFECTS) {
      const { length } = rows.filter((row) => NOUNS[row.type] === noun && row.effects.includes(effect));
      if (length === 0) continue;
      parts.push(
        `${noun === lastNoun ? length.toLocaleString("en") : count(length, noun)} ${PHRASES[effect][length === 1 ? 0 : 1]}`,
      );
      lastNoun = noun;
    }
  }
  const losing = rows.filter(({ losesDisk }) => losesDisk).length;
  if (unchecked.length > 0)
    return [`Incomplete: ${count(unchecked.length, "resource")} could not be checked`, ...parts].join(", ");
  if (parts.length === 0) return Object.keys(others).length > 0 ? "No VM changes" : "No changes";
  return [...parts, losing > 0 ? `data is erased on ${count(losing, "VM")}` : "no disk is lost"].join(", ");
}

function tableRow({ name, effects, because, ends = "", drift, losesDisk }: Row): string {
  const what = effects.map((effect) => PHRASES[effect][0]).join(", ");
  const disruptive = losesDisk || EFFECTS.indexOf(effects[0]!) <= EFFECTS.indexOf("restart");
  return `| ${literal(name)} | ${disruptive ? `**${what}**` : what}${drift ? " (drift)" : ""} | ${literal(because.replace(/\.$/, ""))} | ${ends} |`;
}

export function toMarkdown(summary: Summary): string {
  const { rows, others, offline, unchecked } = summary;
  const reasons = [...new Set(unchecked.map(({ why }) => why))].slice(0, 5);
  const elsewhere = Object.entries(others).map(
    ([op, number]) => `${number.toLocaleString("en")} to ${op.replace(/[^a-z-]/g, "")}`,
  );

  const table = rows.length > 0 ? ["| Resource | What happens | Why | Ends |", "| --- | --- | --- | --- |"] : [];
  let [shown, size] = [0, 0];
  for (const line of rows.map(tableRow)) {
    if ((size += Buffer.byteLength(line) + 1) > BUDGET - 5 * 3 * LONGEST_CELL) break;
    table.push(line);
    shown++;
  }

  const blocks = [
    `${MARKER}\n### ${headline(summary)}`,
    offline && "This is an **offline** forecast, from state alone. It doesn't show drift.",
    ...reasons.map((why) => `> Not checked: ${literal(why)}`),
    table.join("\n"),
    shown < rows.length &&
      `And ${count(rows.length - shown, "more resource")}, none worse than these. \`steadyvm report --json\` lists all.`,
    elsewhere.length > 0 && `Other providers' resources: ${elsewhere.join(", ")}.`,
  ];
  return blocks.filter(Boolean).join("\n\n");
}

export function failureMarkdown(why: string): string {
  const lines = why.split("\n").map(literal).filter(Boolean).slice(0, 20);
  return [`${MARKER}\n### No forecast`, ...lines.map((line) => `> ${line}`)].join("\n\n");
}
