import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { test } from "node:test";
import { fileProblems } from "../../provider/host/file-contents";
import { cloudInitBlock } from "../../provider/schema/cloud-init";
import { certificates, hostKeys, privateKey, publicKeys } from "../../provider/schema/keys";
import { UNKNOWN } from "../../provider/schema/parse";
import { describeProblems } from "../../provider/schema/problem";

const SECRET = "marker-5ecret";
const faults = async (inputs: Record<string, unknown>, earlier = {}) =>
  describeProblems(await fileProblems(inputs, earlier));

test("user-data that some guest can read is accepted as it is", async () => {
  for (const userData of [
    "#ps1_sysnative\nSet-Content C:\\a.txt b\n",
    "rem cmd\necho a > C:\\a.txt\n",
    "<powershell>\n\tWrite-Host a\n</powershell>\n",
    "# Talos\nmachine:\n  type: worker\n",
    '[settings.host]\nname = "a"\n',
    '{"ignition":{"version":"3.4.0"}}\n',
    "#!/bin/sh\n\tcat <<END\n#cloud-config\nEND\n",
    "## template: jinja\n#cloud-config\n{% if a %}\n\tb: c\n{% endif %}\n",
    "#cloud-config-archive\n- content: a\n",
    "#cloud-config\n",
    "  #cloud-config\n  packages: [a]\n",
    "#cloud-config\na: 1\na: 2\nb: !!binary YQ==\n",
    "#cloud-config\nwrite_files:\n  - content: |\n      all:\n      \tmake\n      a:\u00a0b\n",
    "#cloud-config\nfinal_message: 10\u00a0km\n",
    '#cloud-config\nruncmd: [\n"a",\n"b"\n]\n',
    '#cloud-config\nruncmd:\n  - "a\n  b: c"\n',
  ]) {
    assert.equal(cloudInitBlock.parse({ userData }).userData, userData);
    assert.equal(await faults({ cloudInit: { userData } }), "", userData);
  }
});

test("user-data that no guest could be meant to get is refused with the cause", () => {
  const cases: [string, RegExp][] = [
    [" \n", /is empty/],
    ["./cloud/user-data.yaml", /not a path/],
    ["C:\\vm\\user-data", /not a path/],
    ["# cloud-config\na: 1", /must spell its first line/],
    ["---\n#cloud-config\na: 1", /as its first line/],
    ["  #!/bin/sh\n  true", /no space before/],
  ];
  for (const [userData, cause] of cases) assert.throws(() => cloudInitBlock.parse({ userData }), cause);
});

test("cloud-config that is no YAML is refused with its line, and is never quoted", async () => {
  const cases: [string, RegExp][] = [
    [`users:\n\t- name: ${SECRET}`, /line 4 is indented with a tab/],
    [`password:\u00a0${SECRET}`, /line 3 has a no-break space/],
    [`a: 1\npassword:\u00a0${SECRET}\nb: 2`, /line 4 has a no-break space/],
    [`password\u00a0: ${SECRET}`, /line 3 has a no-break space/],
    [`users:\n  - name:\u00a0${SECRET}`, /line 4 has a no-break space/],
    [`users:\n\u00a0\u00a0- name: ${SECRET}`, /line 4 has a no-break space/],
    [`a: 1\npassword: ${SECRET}: b`, /line 4 is not valid YAML/],
    [`a:\n    b: 1\n  c: ${SECRET}`, /line 5 is not indented like/],
    [`password: "\\q${SECRET}"`, /line 3 has a backslash/],
    [`password:${SECRET}`, /line 3 must be of the form/],
    [`a: 1\n---\nb: ${SECRET}`, /line 4 begins a second/],
  ];
  for (const [body, cause] of cases) {
    const text = await faults({ cloudInit: { userData: `\r\n#cloud-config\r\n${body}\r\n` } });
    assert.match(text, cause);
    assert.ok(text.startsWith("cloudInit.userData: ") && !text.includes(SECRET), text);
  }
});

const locked = generateKeyPairSync("ed25519")
  .privateKey.export({ type: "pkcs8", format: "pem", cipher: "aes-128-cbc", passphrase: SECRET })
  .toString();

test("a private key that can't be read is refused by its path, with the cause", async () => {
  const x25519 = generateKeyPairSync("x25519").privateKey.export({ type: "pkcs8", format: "pem" });
  const cases: [object, RegExp][] = [
    [{ privateKey: locked }, /is encrypted: set `passphrase`/],
    [{ privateKey: locked, passphrase: "other" }, /does not open with this `passphrase`/],
    [{ privateKey: locked.slice(0, 100) }, /not the whole text/],
    [{ privateKey: x25519 }, /not an Ed25519, ECDSA or RSA key/],
    [{ privateKey: "PuTTY-User-Key-File-3: ssh-ed25519\n" }, /PuTTY's format/],
  ];
  for (const [guest, cause] of cases) assert.match(await faults({ guest }), cause);
  const hypervisor = { ssh: { jump: ["first", { host: "second", privateKey: locked }] } };
  assert.match(await faults({ hypervisor }), /^hypervisor\.ssh\.jump\[1\]\.privateKey: /);
  for (const passphrase of [SECRET, `${SECRET}\n`, UNKNOWN]) {
    assert.equal(await faults({ guest: { privateKey: locked, passphrase } }), "");
  }
});

test("a faulty file that a resource already has doesn't block it", async () => {
  const inputs = { guest: { privateKey: locked }, cloudInit: { userData: "#cloud-config\na:\n\tb: 1" } };
  assert.equal((await fileProblems(inputs, {})).length, 2);
  assert.deepEqual(await fileProblems(inputs, inputs), []);
  assert.ok(cloudInitBlock.safeParse(inputs.cloudInit).success && privateKey.safeParse(locked).success);
});

test("an empty key or CA file is called empty", () => {
  for (const schema of [privateKey, publicKeys, hostKeys, certificates]) {
    for (const text of ["", "\uFEFF\r\n"]) assert.throws(() => schema.parse(text), /is empty/);
  }
});

test("a CA that is a path, a private key or cut short is called that", () => {
  assert.throws(() => certificates.parse("/etc/ca.pem"), /not a path to one/);
  assert.throws(() => certificates.parse(locked), /not a private key/);
  assert.throws(() => certificates.parse("-----BEGIN CERTIFICATE-----\nMIIB\n"), /-----END/);
});

test("a network config that is no YAML, and user-data pasted with its fences, fail in preview", async () => {
  const problemsOf = async (cloudInit: object) => describeProblems(await fileProblems({ cloudInit }, {}));
  assert.match(
    await problemsOf({ networkConfig: "version: 2\nethernets:\n\teth0: {}\n" }),
    /networkConfig: line 3 .*tab/,
  );
  assert.match(await problemsOf({ userData: "```yaml\n#cloud-config\n```\n" }), /userData: .*code fence/);
  assert.match(await problemsOf({ userData: "#cloud-config\\npackages: [vim]" }), /userData: .*real line breaks/);
  assert.match(await problemsOf({ metaData: "./meta-data.yaml" }), /metaData: .*not a path/);
  assert.throws(() => cloudInitBlock.parse({ userData: btoa("#cloud-config\n") }), /base64/);
  assert.equal(await problemsOf({ networkConfig: "auto eth0\niface eth0 inet dhcp\n" }), "");
});
