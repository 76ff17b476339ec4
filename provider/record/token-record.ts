import type { ObservedToken } from "../drivers/token-contract";

/** A token's ownership record, short enough for a comment. */
export interface TokenRecord {
  owner: string;
  claim: string;
  /** Whether Pulumi may have its secret. One that is unfinished can only be revoked: a secret is shown once. */
  finished: boolean;
}

export function encodeTokenRecord({ owner, claim, finished }: TokenRecord): string {
  return `1.${owner}.${claim}.${finished ? "f" : "u"}`;
}

export function tokenRecordOn(token: ObservedToken): TokenRecord | undefined {
  const [, owner, claim, state] = /^1\.(\w+)\.(\w+)\.([fu])$/.exec(token.mark ?? "") ?? [];
  return owner && claim ? { owner, claim, finished: state === "f" } : undefined;
}
