import type { Driver, Survey } from "../../drivers/contract";
import { failedAs, messageOf } from "../../errors";

export interface Finding {
  /** A note doesn't fail the run. */
  status: "ok" | "note" | "FAIL";
  subject: string;
  text: string;
  /** What is on offer, for a subject that is a list. */
  names?: string[];
}

export async function examine(driver: Driver): Promise<Finding[]> {
  // In the order in which a connection gets through them.
  const stages: Finding[] = [
    { status: "ok", subject: "reach", text: `${driver.label} answers` },
    { status: "ok", subject: "trust", text: "the connection meets your settings" },
    { status: "ok", subject: "login", text: "accepted" },
  ];
  try {
    return [...stages, ...findingsIn(await driver.survey())];
  } catch (error) {
    const text = messageOf(error);
    const untrusted = /fingerprint|hostKey|host key/.test(text);
    const failed = failedAs(error, "unreachable", "timeout", "busy") ? 0 : untrusted ? 1 : 2;
    const hint = untrusted ? " To try it here, pass it with --fingerprint." : "";
    return stages
      .slice(0, failed + 1)
      .map((stage, index) => (index < failed ? stage : { ...stage, status: "FAIL", text: text + hint }));
  }
}

function findingsIn({ version, versionProblem, lacks, offers }: Survey): Finding[] {
  const privileges = Object.entries(lacks).flatMap(([subject, missing]): Finding[] => {
    if (!missing) return [{ status: "note", subject, text: "not checked: the hypervisor doesn't list this login" }];
    if (missing.length === 0) return [{ status: "ok", subject, text: "has what it needs" }];
    // A login is better off without the right to make others, unless it needs it.
    return missing.map((text) => ({ status: subject === "ApiToken" ? "note" : "FAIL", subject, text: `${text}.` }));
  });
  // A name from the hypervisor must not steer the terminal.
  const list = (names: string[]): string => names.join(", ").replace(/\p{Cc}/gu, " ") || "none";
  return [
    versionProblem
      ? { status: "FAIL", subject: "version", text: `${version}: ${versionProblem}.` }
      : { status: "ok", subject: "version", text: version },
    ...privileges,
    ...Object.entries(offers).map(([subject, names]): Finding => ({ status: "ok", subject, text: list(names), names })),
  ];
}
