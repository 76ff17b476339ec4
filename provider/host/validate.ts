// What `check` finds with no hypervisor, for a unit test that has no engine.
import { PLATFORMS } from "../drivers";
import { SteadyError } from "../errors";
import type { KindName } from "../record/loader";
import type { Properties } from "../record/state";
import { schemasFor } from "../schema";
import { argumentsIn, hiddenIn } from "../schema/hidden";
import { describeProblems } from "../schema/problem";
import { fileProblems } from "./file-contents";
import { scrubber } from "./secrets";

export async function refuseInvalid(kind: KindName, name: string, inputs: Properties): Promise<void> {
  const typed = argumentsIn(inputs);
  const problems = [...schemasFor(PLATFORMS)[kind].parse(typed).problems, ...(await fileProblems(typed, {}))];
  if (problems.length === 0) return;
  const scrub = scrubber([inputs], hiddenIn(inputs).secrets, []);
  throw new SteadyError("refused", `${JSON.stringify(name)} is not valid. ${scrub(describeProblems(problems))}`);
}
