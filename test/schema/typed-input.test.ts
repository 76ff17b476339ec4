import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { test } from "node:test";
import { utils } from "ssh2";
import { PLATFORMS } from "../../provider/drivers";
import { schemasFor } from "../../provider/schema";
import { UNKNOWN } from "../../provider/schema/parse";
import { describeProblems } from "../../provider/schema/problem";

const hypervisor = { platform: "proxmox", url: "pve.example.com" };
const schemas = schemasFor(PLATFORMS);
const vm = (args: object) => schemas.clonedVm.parse({ hypervisor, ...args });
const image = (args: object) => schemas.diskImport.parse({ hypervisor, ...args });
const connection = (args: object) => vm({ hypervisor: { ...hypervisor, ...args } });

const key = utils.generateKeyPairSync("ed25519", { comment: "ops+1@host: a key" });
const pem = generateKeyPairSync("ec", { namedCurve: "P-256" })
  .privateKey.export({ type: "sec1", format: "pem" })
  .toString();
const hex = "ab".repeat(32);
const windows = (text: string) => `\uFEFF${text.replaceAll("\n", "\r\n")}`;

/** Each list is one value, first as the docs write it and then as people bring it. */
const SPELLINGS: [
  string,
  (typed: any) => ReturnType<typeof vm | typeof image | typeof schemas.apiToken.parse>,
  unknown[],
][] = [
  ["a size", (memory) => vm({ memory }), ["2GiB", "2G", "2 gb", " 2048MiB\r\n", "2.0\u00a0GiB", "2097152k"]],
  ["a count", (cores) => vm({ cores }), [4, "4", " 4\n"]],
  ["a duration", (timeout) => vm({ shutdown: { timeout } }), ["90s", "1m30s", "1.5 Minutes", "1m 30s\n"]],
  ["a word", (power) => vm({ power }), ["stopped", "Stopped", " STOPPED\r\n"]],
  [
    "a MAC",
    (mac) => vm({ nics: [{ mac }] }),
    ["52:54:00:aa:bb:cc", "52-54-00-AA-BB-CC", "5254.00aa.bbcc", "525400AABBCC "],
  ],
  ["an address", (address) => vm({ nics: [{ ipv6: { address } }] }), ["2001:db8::a/64", "2001:0DB8:0:0::A / 64"]],
  ["tags", (tags) => vm({ tags }), [["web", "prod"], "web,prod", "web; prod", ["web ", "prod", "web"]]],
  ["a description", (description) => vm({ description }), ["one\ntwo", windows("one\ntwo\n")]],
  [
    "public keys",
    (sshKeys) => vm({ cloudInit: { sshKeys } }),
    [[key.public], key.public, windows(`# mine\n${key.public}\n\n`)],
  ],
  [
    "a private key",
    (privateKey) => vm({ guest: { privateKey } }),
    [key.private, windows(key.private), key.private.trim()],
  ],
  ["a PEM key", (privateKey) => vm({ guest: { privateKey } }), [pem, windows(pem)]],
  [
    "user-data",
    (userData) => vm({ cloudInit: { userData } }),
    ["#cloud-config\na: 1\n", windows("#cloud-config\na: 1"), "\n#cloud-config\na: 1\n\n"],
  ],
  [
    "a Proxmox URL",
    (url) => connection({ url }),
    ["pve:8006", "pve", "HTTPS://PVE:8006/", "https://pve:8006/api2/json/", "https://pve:8006/#v1:0:18"],
  ],
  ["a token", (token) => connection({ token }), ["a@pve!ci=s-1", "PVEAPIToken=a@pve!ci=s-1", " a@pve!ci = s-1\r\n"]],
  [
    "a fingerprint",
    (fingerprint) => connection({ tls: { fingerprint } }),
    [hex, hex.toUpperCase().replace(/..(?!$)/g, "$&:"), `sha256 Fingerprint=${hex}\n`],
  ],
  [
    "a libvirt URI",
    (uri) => vm({ hypervisor: { platform: "libvirt", uri } }),
    ["qemu:///system", "QEMU:///System/", " qemu+unix:///system\n"],
  ],
  [
    "a checksum",
    (checksum) => image({ url: "https://example.com/a", checksum }),
    [`sha256:${hex}`, hex.toUpperCase(), `SHA256: ${hex}`, `${hex}  a.qcow2\r\n`],
  ],
  ["a path", (path) => image({ path }), ["/images/a b.img", '"/images/a b.img"', "/images/a b.img\n"]],
  [
    "a date",
    (expires) => schemas.apiToken.parse({ hypervisor, expires }),
    ["2030-01-31", "2030-01-31T00:00:00.000Z", "2030-01-31 01:00+01:00"],
  ],
];

for (const [what, parse, [clean, ...variants]] of SPELLINGS) {
  test(`${what} means the same however it is typed`, () => {
    assert.deepEqual(parse(clean).problems, []);
    for (const variant of variants) assert.deepEqual(parse(variant), parse(clean), JSON.stringify(variant));
  });
}

test("all mistakes are reported together, each by its path, with the nearest right name", () => {
  const { spec, problems } = vm({
    memory: 2048,
    cpus: 2,
    nics: [{ vlna: 5, ipv4: { address: "192.0.2.1" } }],
    cloudInit: { sshkeys: "x" },
    disks: { nic0: {} },
    libvirt: { type: "qemu" },
    template: true,
    power: "running",
  });
  assert.equal(spec, undefined);
  assert.deepEqual(
    describeProblems(problems)
      .split("\n")
      .map((line) => line.slice(0, 60))
      .sort(),
    [
      'cloudInit.sshkeys: is not an argument; the nearest is "sshKe',
      'cpus: is not an argument; the nearest is "cores".',
      'disks.nic0: must be up to 20 letters, digits, "-" or "_", be',
      "libvirt: has no meaning on proxmox: remove it.",
      'memory: needs a unit: write "2048MiB" or "2048GiB".',
      "nics[0].ipv4.address: must be an address with its prefix len",
      'nics[0].vlna: is not an argument; the nearest is "vlan".',
      'power: can\'t be "running": a template is never started.',
    ],
  );
});

test("a key of the wrong kind is named as such, and never quoted", () => {
  const text = describeProblems(
    vm({ cloudInit: { sshKeys: key.private }, guest: { privateKey: key.public } }).problems,
  );
  assert.match(text, /cloudInit\.sshKeys.*private[^]*guest\.privateKey.*public/);
  assert.ok(!text.includes(key.private.split("\n")[1]));
});

test("input past a limit is refused", () => {
  const { problems } = vm({
    cloudInit: { userData: `#cloud-config\n${"#".repeat(2 ** 21)}` },
    description: "x".repeat(5000),
  });
  assert.equal(
    describeProblems(problems),
    "description: must be at most 4KiB long.\ncloudInit.userData: must be at most 1MiB long.",
  );
});

test("an unknown value is no mistake at any depth, and hides none beside it", () => {
  const args = {
    source: { image: UNKNOWN },
    memory: UNKNOWN,
    tags: ["a", UNKNOWN],
    nics: [{ network: "lan", ipv4: { address: UNKNOWN } }],
    restartGroup: { name: UNKNOWN },
    clone: "full",
  };
  const { spec, problems, unknown } = vm(args);
  assert.deepEqual(problems, []);
  assert.deepEqual([spec?.nics, spec?.memory, spec?.source], [[{ network: "lan" }], undefined, undefined]);
  assert.ok(["source", "memory", "tags", "nics[0].ipv4"].every((path) => unknown.includes(path)));
  assert.deepEqual(
    vm({ ...args, cores: 0 }).problems.map(({ path }) => path),
    ["cores"],
  );
  assert.deepEqual(vm({ hypervisor: UNKNOWN }).problems, []);
});
