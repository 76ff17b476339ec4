import type { Driver, Survey } from "../../drivers/contract";
import { failedAs, messageOf } from "../../errors";

export interface Finding {
  ok: boolean;
  subject: string;
  text: string;
}

/** In the order in which a connection gets through them. */
const STAGES = { reach: "it answers", trust: "it is the host that was meant", login: "accepted" };

export async function examine(driver: Driver): Promise<Finding[]> {
  const passed = Object.entries(STAGES).map(([subject, text]) => ({ ok: true, subject, text }));
  passed[0]!.text = `${driver.label} answers`;
  try {
    return [...passed, ...findingsIn(await driver.survey!())];
  } catch (error) {
    const text = messageOf(error);
    const untrusted = /fingerprint|hostKey|host key/.test(text);
    const stage = failedAs(error, "unreachable", "timeout", "busy") ? 0 : untrusted ? 1 : 2;
    const hint = untrusted ? " To try it here, pass it with --fingerprint." : "";
    return [...passed.slice(0, stage), { ok: false, subject: passed[stage]!.subject, text: text + hint }];
  }
}

function findingsIn({ version, versionProblem, lacks, offers }: Survey): Finding[] {
  const privileges = Object.entries(lacks).flatMap(([subject, missing]) =>
    missing.length > 0
      ? missing.map((text) => ({ ok: false, subject, text: `${text}.` }))
      : [{ ok: true, subject, text: "has what it needs" }],
  );
  // A name from the hypervisor must not steer the terminal.
  const list = (names: string[]): string => names.join(", ").replace(/\p{Cc}/gu, " ") || "none";
  return [
    { ok: !versionProblem, subject: "version", text: versionProblem ? `${version}: ${versionProblem}.` : version },
    ...privileges,
    ...Object.entries(offers).map(([subject, names]) => ({ ok: true, subject, text: list(names) })),
  ];
}
