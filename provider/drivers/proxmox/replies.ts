import { z } from "zod";

// The parts of Proxmox's replies that we read. Other fields are dropped, so a newer version may add any.

/** Perl sends a number as text whenever it has used it as text. */
const number = z.union([z.number(), z.string().regex(/^-?\d+$/)]).transform(Number);
/** It also does the reverse: a VM called "123" may have a number for its name. */
const text = z.union([z.string(), z.number()]).transform(String);
const optional = <T>(schema: z.ZodType<T>): z.ZodOptional<z.ZodType<T | undefined>> =>
  schema
    .nullable()
    .transform((value) => value ?? undefined)
    .optional();

export const ENVELOPE = z.object({ data: z.unknown() });
export const ERROR = z.object({ message: optional(text), errors: optional(z.record(z.string(), text)) });
/** For a call whose reply we don't read. */
export const ANYTHING = z.unknown();
export const UPID = z.string().startsWith("UPID:");
export const VERSION = z.object({ version: text });
export const NEXT_ID = number;

export const TICKET = z.object({
  username: text,
  ticket: text,
  CSRFPreventionToken: text,
  NeedTFA: optional(number),
});
/** Privileges by path. */
export const GRANTS = z.record(z.string(), z.record(z.string(), z.unknown()));
export const ROLES = z.array(z.object({ roleid: text }));
export const ACL = z.array(z.object({ ugid: text, path: text, roleid: text, propagate: optional(number) }));
export const TOKEN = z.object({ comment: optional(text), expire: optional(number), privsep: optional(number) });
export const NEW_TOKEN = z.object({ "full-tokenid": text, value: text });
export const USER = z.object({ tokens: optional(z.record(z.string(), TOKEN)) });

export const CERTIFICATES = z.array(z.object({ filename: optional(text), fingerprint: optional(text) }));
export const MEMBERS = z.array(z.object({ name: text, type: text, local: optional(number), ip: optional(text) }));
/** The figures show only with Sys.Audit. */
export const NODES = z.array(
  z.object({ node: text, status: text, maxcpu: optional(number), maxmem: optional(number), mem: optional(number) }),
);
export const POOLS = z.array(z.object({ poolid: text }));
export const MACHINES = z.array(z.object({ version: text }));
export const BRIDGES = z.array(
  z.object({ iface: text, type: optional(text), active: optional(number), bridge_vlan_aware: optional(number) }),
);

export const STORAGES = z.array(
  z.object({
    storage: text,
    type: text,
    content: text,
    shared: optional(number),
    active: optional(number),
    total: optional(number),
    avail: optional(number),
  }),
);
export const STORAGE_PATHS = z.array(z.object({ storage: text, path: optional(text) }));
export const VOLUMES = z.array(
  z.object({ volid: text, vmid: optional(number), size: optional(number), ctime: optional(number) }),
);
export const VOLUME = z.object({ size: number });

/** `/cluster/resources`. A name there lags, and may be that of an earlier VM with the same id. */
export const GUESTS = z.array(
  z.object({
    type: text,
    vmid: number,
    node: text,
    pool: optional(text),
    name: optional(text),
    hastate: optional(text),
  }),
);
export const STATUS = z.object({
  status: text,
  qmpstatus: optional(text),
  pid: optional(text),
  ha: optional(z.object({ managed: optional(number), state: optional(text) })),
});
/** A node's own list, which is live. */
export const VMS = z.array(
  STATUS.extend({ vmid: number, name: optional(text), lock: optional(text), template: optional(number) }),
);
export const PENDING = z.array(
  z.object({ key: text, value: optional(text), pending: optional(text), delete: optional(number) }),
);
export const SNAPSHOTS = z.array(
  z.object({ name: text, description: optional(text), snaptime: optional(number), snapstate: optional(text) }),
);
export const FEATURE = z.object({ hasFeature: number });
export const SNAPSHOT_CONFIG = z.record(z.string(), optional(text));
export const AGENT_INTERFACES = z.object({
  result: optional(
    z.array(
      z.object({
        "hardware-address": optional(text),
        "ip-addresses": optional(z.array(z.object({ "ip-address": text }))),
      }),
    ),
  ),
});

export const PCI_DEVICES = z.array(z.object({ id: text }));
const findings = optional(z.array(z.object({ severity: text, message: text })));
/** What `check-node` has found is under `checks` for PCI, and under `errors` for USB. */
export const MAPPINGS = z.array(
  z.object({
    id: text,
    map: z.array(text).default([]),
    checks: findings,
    errors: findings,
    "live-migration-capable": optional(number),
  }),
);

export const HA_RESOURCES = z.array(
  z.object({ sid: text, group: optional(text), max_restart: optional(number), max_relocate: optional(number) }),
);
export const HA_RULES = z.array(
  z.object({
    rule: text,
    type: text,
    resources: optional(text),
    nodes: optional(text),
    disable: optional(number),
    strict: optional(number),
  }),
);
export const HA_GROUPS = z.array(z.object({ group: text, nodes: optional(text), restricted: optional(number) }));

const ruleField = optional(text);
export const FIREWALL_OPTIONS = z.record(z.string(), ruleField);
export const FIREWALL_RULES = z.array(
  z.object({
    pos: number,
    digest: ruleField,
    type: text,
    action: text,
    enable: ruleField,
    comment: ruleField,
    macro: ruleField,
    proto: ruleField,
    dport: ruleField,
    sport: ruleField,
    source: ruleField,
    dest: ruleField,
    iface: ruleField,
    log: ruleField,
  }),
);

/** `status` is the outcome, once there is an `endtime`. */
export const TASKS = z.array(z.object({ upid: text, type: text, status: optional(text), endtime: optional(number) }));
export const TASK_STATUS = z.object({ status: z.enum(["running", "stopped"]), exitstatus: optional(text) });
export const TASK_LOG = z.array(z.object({ t: text }));

export type FirewallRuleRow = z.infer<typeof FIREWALL_RULES>[number];
export type HaResourceRow = z.infer<typeof HA_RESOURCES>[number];
export type Grants = z.infer<typeof GRANTS>;
export type GuestRow = z.infer<typeof GUESTS>[number];
export type MemberRow = z.infer<typeof MEMBERS>[number];
export type NodeRow = z.infer<typeof NODES>[number];
export type Status = z.infer<typeof STATUS>;
export type StorageRow = z.infer<typeof STORAGES>[number];
export type TaskRow = z.infer<typeof TASKS>[number];
export type TokenRow = z.infer<typeof TOKEN>;
export type VmRow = z.infer<typeof VMS>[number];
