import { fail } from "../errors";
import { FIREWALL_OPTIONS, FIREWALL_RULE, ipVersionOf, storedRule, type Firewall } from "../firewall";
import { needs, onVm, QEMU, type Call, type Route } from "../router";
import { integer, LIST, required, type Values } from "../schema";
import { checkUnmodified, DIGEST, digestOf, typed, updated } from "../sections";
import type { Row } from "../status";

// None of these looks at the VM, which may be locked, on another node, or missing.

const [OPTIONS, RULES] = [`${QEMU}/firewall/options`, `${QEMU}/firewall/rules`];
const [read, write] = [onVm("VM.Audit"), onVm("VM.Config.Network")];
const POSITION = { pos: required(integer(0)) };

const firewall = ({ cluster, vmid }: Call): Firewall => cluster.firewallOf(vmid);
const digestOfValues = (values: Values): string =>
  digestOf(Object.entries(values).sort(([a], [b]) => a.localeCompare(b)));
const rulesDigest = (call: Call): string => digestOf(firewall(call).rules.map(digestOfValues));

function describe(call: Call, rule: Values, pos: string | number | undefined): Row {
  return { ...typed(rule, FIREWALL_RULE), pos, ipversion: ipVersionOf(rule), digest: rulesDigest(call) };
}

function ruleAt(call: Call): Values {
  const { pos, digest } = call.params;
  checkUnmodified(digest, rulesDigest(call));
  return firewall(call).rules[Number(pos)] ?? fail(`no rule at position ${pos}`);
}

function update(call: Call): void {
  const { params } = call;
  const { rules } = firewall(call);
  const [rule, from] = [ruleAt(call), Number(params.pos)];
  const to = Number(params.moveto ?? from);
  if (to === from) return void rules.splice(from, 1, storedRule(updated(rule, params, FIREWALL_RULE)));
  // A move ignores every other parameter, and lands before the rule that was at that position.
  rules.splice(from, 1);
  rules.splice(to > from ? to - 1 : to, 0, rule);
}

export const firewallRoutes: Route[] = [
  {
    on: "GET /cluster/firewall/options",
    allow: needs("/", "Sys.Audit"),
    handle: ({ cluster }) => {
      const options: Values = cluster.firewallEnabled ? { enable: "1" } : {};
      return { ...typed(options, FIREWALL_OPTIONS), digest: digestOfValues(options) };
    },
  },
  {
    on: `GET ${OPTIONS}`,
    allow: read,
    handle(call) {
      const { options } = firewall(call);
      return { ...typed(options, FIREWALL_OPTIONS), digest: digestOfValues(options) };
    },
  },
  {
    on: `PUT ${OPTIONS}`,
    params: { ...FIREWALL_OPTIONS, delete: LIST, digest: DIGEST },
    allow: write,
    handle(call) {
      const file = firewall(call);
      checkUnmodified(call.params.digest, digestOfValues(file.options));
      file.options = updated(file.options, call.params, FIREWALL_OPTIONS);
    },
  },
  {
    on: `GET ${RULES}`,
    allow: read,
    handle: (call) => firewall(call).rules.map((rule, pos) => describe(call, rule, pos)),
  },
  {
    // The new rule goes first, whatever `pos` says, and `digest` is not checked.
    on: `POST ${RULES}`,
    params: {
      ...FIREWALL_RULE,
      type: required(FIREWALL_RULE.type),
      action: required(FIREWALL_RULE.action),
      pos: integer(0),
      digest: DIGEST,
    },
    allow: write,
    handle: (call) => void firewall(call).rules.unshift(storedRule(updated({}, call.params, FIREWALL_RULE))),
  },
  {
    on: `GET ${RULES}/{pos}`,
    params: POSITION,
    allow: read,
    handle: (call) => describe(call, ruleAt(call), call.params.pos),
  },
  {
    on: `PUT ${RULES}/{pos}`,
    params: { ...FIREWALL_RULE, ...POSITION, moveto: integer(0), delete: LIST, digest: DIGEST },
    allow: write,
    handle: update,
  },
  {
    on: `DELETE ${RULES}/{pos}`,
    params: { ...POSITION, digest: DIGEST },
    allow: write,
    handle(call) {
      ruleAt(call);
      firewall(call).rules.splice(Number(call.params.pos), 1);
    },
  },
];
