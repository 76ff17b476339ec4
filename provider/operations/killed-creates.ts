import { randomId } from "../record/digest";
import { nameIn } from "../schema/hidden";
import type { Call } from "./kind";

// A create that is killed leaves a pending operation in the stack's state, with its inputs. Those hold the claim that it
// marked its work with, so they prove which stack made a thing. A URN doesn't: another backend may have the same one.

/** What a killed create of this resource may have left. */
export interface Remains {
  /** The names to look under: the one that is declared now, and then those that were declared before. */
  names: string[];
  /** The claims that its killed creates had, each with the name that it went by. */
  attempts: { claim: string; name: string }[];
  /** Whether a create of this stack marked its work with this claim, and never stored it. */
  isUnstored: (claim: string | undefined) => boolean;
}

export async function remainsOf(call: Call<{ name?: string }>): Promise<Remains> {
  const { session, hidden, spec } = call;
  const killed = await session.killedCreates(hidden);
  const attempts = killed
    .filter(({ urn }) => typeIn(urn) === typeIn(hidden.urn))
    .filter(({ urn }) => urn === hidden.urn || hidden.aliases.includes(nameIn(urn)))
    .map(({ urn, claim, inputs }) => ({
      claim,
      name: typeof inputs.name === "string" ? inputs.name.trim() : nameIn(urn),
    }));
  return {
    names: [...new Set([spec.name ?? call.name, ...attempts.map(({ name }) => name)])],
    attempts,
    isUnstored: (claim) => killed.some((each) => each.claim === claim),
  };
}

/** For what this call makes. */
export function newClaim({ hidden }: Call<unknown>): string {
  return hidden.claim ?? randomId();
}

function typeIn(urn: string): string | undefined {
  return urn.split("::")[2]?.split("$").at(-1);
}
