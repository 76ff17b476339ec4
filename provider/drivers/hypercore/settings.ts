// The table of a VM's own settings: how each is read, written and changed.
// The API can't show that a change waits for a restart, so nothing is staged: what isn't live is made with the VM off.
import { type Effect, LIVE, never, OFFLINE, type SettingChange, type Settings, type Value } from "../model";
import type { VmSettingKey } from "../setting-table";
import { bootDevicesFor, bootOrderOf } from "./devices";
import { machineTypeFor, traitsOf } from "./machine-types";
import { fieldsFor, notesOf } from "./notes";
import type { vmOptions } from "./options";
import type { ClusterNode, Domain, DomainFields, Named } from "./wire";

export const NO_NODE = "is chosen by HyperCore at each start. Leave it out, and use hypercore.affinity.preferredNode";
const ALWAYS_AUTOSTARTS = "can't be turned off: HyperCore always brings back the VMs that were running. Leave it out";
const NO_HEADROOM = "has no effect on HyperCore, which resizes a VM only while it is off. Leave it out";

/** What UUIDs stand for. */
export interface Names {
  nodes: ClusterNode[];
  schedules: Named[];
}

type Fields = Partial<DomainFields>;
type Affinity = NonNullable<DomainFields["affinityStrategy"]>;

/** `wanted` are all the settings that are written together. */
type Write = (value: Value | undefined, context: { domain: Domain; names: Names; wanted: Settings }) => Fields;

type VmSetting = { read: (domain: Domain, names: Names) => Value | undefined } & (
  { write: Write; effect: Effect | ((after: Settings) => Effect) } | { cannot: string }
);

/** These three share the description and the number of vCPUs. */
const writeNotes: Write = (_value, { domain, wanted }) => {
  const noted = Object.entries(wanted).filter(([key]) => ["description", "cores", "template"].includes(key));
  return fieldsFor({ ...notesOf(domain), ...Object.fromEntries(noted) });
};

const writeMachineType: Write = (_value, { domain, wanted }) => ({
  machineType: machineTypeFor(wanted, domain.machineType),
});

/** The three fields are sent together, since nothing says what a cluster makes of one that is left out. */
const writeAffinity: Write = (_value, { domain, names, wanted }) => {
  const { strictAffinity = false, preferredNodeUUID = "", backupNodeUUID = "" } = domain.affinityStrategy ?? {};
  const node = (key: string): string | undefined => {
    const address = wanted[`hypercore.affinity.${key}`]?.toString();
    return names.nodes.find(({ lanIP }) => lanIP === address)?.uuid ?? address;
  };
  const affinityStrategy: Affinity = {
    strictAffinity: Boolean(wanted["hypercore.affinity.strict"] ?? strictAffinity),
    preferredNodeUUID: node("preferredNode") ?? preferredNodeUUID,
    backupNodeUUID: node("backupNode") ?? backupNodeUUID,
  };
  return { affinityStrategy };
};

const TABLE = {
  name: { read: ({ name }) => name, write: (name) => ({ name: name?.toString() }), effect: LIVE },
  node: {
    read: (domain, names) => addressOf(names, domain.nodeUUID || domain.lastSeenRunningOnNodeUUID) || undefined,
    cannot: NO_NODE,
  },
  template: {
    read: (domain) => notesOf(domain).template,
    write: writeNotes,
    effect: ({ template, cores }) =>
      template || cores ? OFFLINE : never("a VM that is no template needs cores: set them"),
  },
  autostart: { read: () => true, cannot: ALWAYS_AUTOSTARTS },
  cores: { read: (domain) => notesOf(domain).cores, write: writeNotes, effect: OFFLINE },
  memory: {
    read: ({ mem }) => mem || undefined,
    write: (bytes) => (typeof bytes === "number" ? { mem: bytes } : {}),
    effect: OFFLINE,
  },
  maxCores: { read: () => undefined, cannot: NO_HEADROOM },
  maxMemory: { read: () => undefined, cannot: NO_HEADROOM },
  firmware: {
    read: ({ machineType }) => traitsOf(machineType).firmware,
    write: writeMachineType,
    effect: firmwareEffect,
  },
  secureBoot: {
    read: ({ machineType, useUEFISecureBoot }) => traitsOf(machineType).firmware === "uefi" && useUEFISecureBoot,
    cannot: "is decided when HyperCore makes a VM with no source, and only by versions that report it. Leave it out",
  },
  tpm: { read: ({ machineType }) => traitsOf(machineType).tpm, write: writeMachineType, effect: firmwareEffect },
  bootOrder: {
    read: bootOrderOf,
    write: (order, { domain }) => (Array.isArray(order) ? { bootDevices: bootDevicesFor(domain, order) } : {}),
    effect: OFFLINE,
  },
  description: { read: (domain) => notesOf(domain).description, write: writeNotes, effect: LIVE },
  tags: {
    read: ({ tags }) => tags.split(",").flatMap((tag) => tag.trim() || []),
    write: (tags) => (Array.isArray(tags) ? { tags: tags.join(",") } : {}),
    effect: LIVE,
  },

  "hypercore.machineType": { read: ({ machineType }) => machineType, write: writeMachineType, effect: OFFLINE },
  "hypercore.operatingSystem": {
    read: ({ operatingSystem }) => operatingSystem,
    write: (name) => ({ operatingSystem: name?.toString() }),
    effect: OFFLINE,
  },
  "hypercore.affinity.strict": {
    read: ({ affinityStrategy }) => affinityStrategy?.strictAffinity ?? false,
    write: writeAffinity,
    effect: LIVE,
  },
  "hypercore.affinity.preferredNode": {
    read: ({ affinityStrategy }, names) => addressOf(names, affinityStrategy?.preferredNodeUUID),
    write: writeAffinity,
    effect: LIVE,
  },
  "hypercore.affinity.backupNode": {
    read: ({ affinityStrategy }, names) => addressOf(names, affinityStrategy?.backupNodeUUID),
    write: writeAffinity,
    effect: LIVE,
  },
  "hypercore.snapshotSchedule": {
    read: ({ snapshotScheduleUUID: id = "" }, { schedules }) => schedules.find(({ uuid }) => uuid === id)?.name ?? id,
    write: (wanted, { names }) => ({
      snapshotScheduleUUID: names.schedules.find(({ name }) => name === wanted)?.uuid ?? wanted?.toString(),
    }),
    effect: LIVE,
  },
} satisfies Record<VmSettingKey<"hypercore", typeof vmOptions>, VmSetting>;

const ENTRIES: Record<string, VmSetting> = TABLE;

function addressOf({ nodes }: Names, uuid = ""): string {
  return nodes.find((node) => node.uuid === uuid)?.lanIP ?? uuid;
}

function firmwareEffect({ tpm, firmware }: Settings): Effect {
  return tpm && firmware !== "uefi" ? never('on HyperCore, a TPM needs firmware: "uefi"') : OFFLINE;
}

export function readSettings(domain: Domain, names: Names): Settings {
  return Object.fromEntries(Object.entries(ENTRIES).map(([key, { read }]) => [key, read(domain, names)]));
}

export function writeSettings(wanted: Settings, domain: Domain, names: Names): Fields {
  const fields: Fields = {};
  for (const [key, value] of Object.entries(wanted)) {
    const entry = ENTRIES[key];
    if (entry && "write" in entry) Object.assign(fields, entry.write(value, { domain, names, wanted }));
  }
  return fields;
}

/** `after` are the VM's settings once all the changes are made. */
export function settingEffect({ key }: SettingChange, after: Settings): Effect {
  const entry = ENTRIES[key];
  if (!entry) return never("is no setting of a VM on HyperCore");
  if ("cannot" in entry) return never(entry.cannot);
  return typeof entry.effect === "function" ? entry.effect(after) : entry.effect;
}
