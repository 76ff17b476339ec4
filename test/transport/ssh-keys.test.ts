import assert from "node:assert/strict";
import { execFileSync, execSync } from "node:child_process";
import { createPublicKey, generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { after, before, describe, test } from "node:test";
import { checkGuest } from "../../provider/apply/readiness/guest";
import { publicKeys } from "../../provider/schema/keys";
import { MINUTE, NotYet, systemClock as clock } from "../../provider/time";
import { connectSsh } from "../../provider/transport/ssh";
import { needs } from "../support/needs";
import { failure } from "./servers";
import { type Key, SshLab } from "./sshd";

describe("the keys that people bring", needs("sshd", "ssh"), () => {
  let lab: SshLab;
  before(() => (lab = new SshLab()));
  after(() => lab.close());

  function rewritten(key: Key, format: string, passphrase: string) {
    const file = lab.file(key.text);
    execFileSync("ssh-keygen", ["-q", "-p", "-m", format, "-P", "", "-N", passphrase, "-f", file]);
    return readFileSync(file, "utf8");
  }

  /** As `openssl genpkey` and Pulumi's tls provider write it. */
  function pkcs8Ed25519(): Key {
    const text = generateKeyPairSync("ed25519").privateKey.export({ type: "pkcs8", format: "pem" }).toString();
    const point = Buffer.from(createPublicKey(text).export({ format: "jwk" }).x!, "base64url");
    const blob = Buffer.concat([Buffer.from("\0\0\0\x0bssh-ed25519\0\0\0\x20"), point]);
    return { text, file: lab.file(text), publicKey: `ssh-ed25519 ${blob.toString("base64")}`, fingerprint: "" };
  }

  test("a key in PKCS#8 or PEM logs in, of every type, locked or not, given or named in the ssh config", async () => {
    const [rsa, ecdsa, ed25519] = [lab.key("rsa"), lab.key("ecdsa"), pkcs8Ed25519()];
    const { port } = await lab.sshd([lab.key()], [rsa, ecdsa, ed25519]);
    const logIn = async (login: object) => {
      const target = { host: "127.0.0.1", port, trustAnyHostKey: true, configFile: lab.config(), ...login };
      const connection = await connectSsh(target, clock);
      const { stdout } = await connection.exec("echo in", { timeout: MINUTE }).finally(() => connection.close());
      assert.equal(stdout, "in\n");
    };
    for (const key of [rsa, ecdsa]) {
      for (const format of ["PKCS8", "PEM"]) {
        await logIn({ privateKey: rewritten(key, format, "") });
        await logIn({ privateKey: rewritten(key, format, "open sesame"), passphrase: "open sesame" });
      }
    }
    await logIn({ privateKey: ed25519.text });
    await logIn({ configFile: lab.config(`IdentityFile ${ed25519.file}`) });
  });

  test("the command that is advised for a public key in PuTTY's format gives one that is accepted", () => {
    const key = lab.key();
    const putty = execFileSync("ssh-keygen", ["-e", "-f", key.file], { encoding: "utf8" });
    const [, command = ""] = /`(.+)`/.exec(publicKeys.safeParse(putty).error!.issues[0]!.message)!;
    const converted = execSync(command.replace("FILE", lab.file(putty)), { encoding: "utf8" });
    assert.deepEqual(publicKeys.parse(converted), [key.publicKey.split(" ", 2).join(" ")]);
  });

  test("waiting for a guest ends at once on a fault that no boot can cure, but not on a rejected login", async () => {
    const [host, user, stranger] = [lab.key(), lab.key(), lab.key()];
    const { port } = await lab.sshd([host], [user]);
    const check = (guest: object, waitFor: object = { ssh: true }) => {
      const login = { port, privateKey: user.text, configFile: lab.config(), ...guest };
      return checkGuest("127.0.0.1", { waitFor: { timeout: MINUTE, ...waitFor }, guest: login }, clock, MINUTE);
    };
    assert.equal(await check({}), true);
    assert.ok((await check({ privateKey: stranger.text })) instanceof NotYet);

    const jumpHost = { host: "127.0.0.1", port, privateKey: user.text };
    const wrongLogin = { ...jumpHost, hostKey: [host.fingerprint], privateKey: stranger.text };
    await failure(check({ privateKey: user.text.slice(0, 200) }), "refused", /cannot be read/);
    await failure(check({ privateKey: undefined }), "refused", /nothing to try/);
    await failure(check({ configFile: lab.file("NoSuchOption yes") }), "refused", /check your ssh config/);
    await failure(check({ jump: [jumpHost] }), "refused", /not in known_hosts/);
    await failure(check({ jump: [wrongLogin] }), "refused", /was refused/);
    await failure(check({ jump: [wrongLogin] }, { port }), "refused", /was refused/);
  });
});
