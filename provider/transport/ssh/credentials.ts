import { readFile } from "node:fs/promises";
import { type AnyAuthMethod, type IdentityCallback, OpenSSHAgent, type ParsedKey } from "ssh2";
import { SshSetupError } from "./errors";
import { parseKey, readPrivateKey, whyUnreadable } from "./private-key";
import type { Hop } from "./target";

export interface Credential {
  /** Names it in a refusal. */
  label: string;
  /** The SSH method that the server must offer. */
  method: "publickey" | "password" | "keyboard-interactive";
  attempt: AnyAuthMethod;
}

/** What to try, in order. What was given outright comes first, because sshd allows only six tries. */
export async function gatherCredentials(hop: Hop): Promise<Credential[]> {
  const { privateKey, passphrase, password } = hop.target;
  const username = hop.user;
  const credentials: Credential[] = [];
  const addKey = (label: string, key: ParsedKey): void => {
    credentials.push({ label, method: "publickey", attempt: { type: "publickey", username, key } });
  };

  if (privateKey !== undefined) addKey("the given key", parseGivenKey(hop, privateKey));
  if (password !== undefined) credentials.push(...passwordCredentials(username, password));

  const files = await Promise.all(
    hop.identityFiles.map(async (file) => {
      const key = await readKey(file, passphrase);
      return { file, key, publicKey: key ?? (await readKey(`${file}.pub`)) };
    }),
  );
  if (hop.agent) {
    const configured = files.flatMap(({ publicKey }) => publicKey ?? []);
    const agent = new SelectiveAgent(hop.agent, configured, hop.identitiesOnly);
    credentials.push({ label: "the agent", method: "publickey", attempt: { type: "agent", username, agent } });
  }
  for (const { file, key } of files) if (key?.isPrivateKey()) addKey(file, key);
  return credentials;
}

function parseGivenKey({ label, target }: Hop, text: string): ParsedKey {
  const key = readPrivateKey(text, target.passphrase);
  if (key) return key;
  const why = whyUnreadable(text, target.passphrase);
  throw new SshSetupError("denied", `The SSH key for ${label} cannot be read. It ${why}.`);
}

function passwordCredentials(username: string, password: string): Credential[] {
  const label = "the password";
  return [
    { label, method: "password", attempt: { type: "password", username, password } },
    {
      label,
      method: "keyboard-interactive",
      attempt: {
        type: "keyboard-interactive",
        username,
        prompt: (_name, _instructions, _language, prompts, answer) =>
          answer(prompts.map(({ echo }) => (echo ? "" : password))),
      },
    },
  ];
}

/** A file that is missing, locked or of an unsupported kind is passed over: the agent may hold its key. */
function readKey(file: string, passphrase?: string): Promise<ParsedKey | undefined> {
  return readFile(file, "utf8")
    .then((text) => readPrivateKey(text, passphrase) ?? parseKey(text))
    .catch(() => undefined);
}

/** Offers the keys that the ssh config names first and, with IdentitiesOnly, no others. */
class SelectiveAgent extends OpenSSHAgent {
  constructor(
    socket: string,
    private readonly configured: ParsedKey[],
    private readonly only: boolean,
  ) {
    super(socket);
  }

  override getIdentities(done: IdentityCallback<ParsedKey>): void {
    super.getIdentities((error, identities = []) => {
      if (error) return done(error);
      const keys = identities as ParsedKey[];
      const named = keys.filter((key) => this.configured.some((own) => own.getPublicSSH().equals(key.getPublicSSH())));
      done(undefined, this.only ? named : [...new Set([...named, ...keys])]);
    });
  }
}
