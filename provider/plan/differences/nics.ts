import { DEVICE_KINDS, type Nic, type NicChange, type VmConfig } from "../../drivers/model";
import { digest } from "../../record/digest";
import type { OwnerRecord } from "../../record/record";
import { isWithinAny } from "../../schema/paths";
import type { Desired, Situation } from "../desired";
import type { DevicePlanner } from "./device-planner";
import { changedFields, wantedFields } from "./fields";

/** The same at every try, so that a NIC whose reply was lost is recognised. */
export function madeUpMac(prefix: string, record: OwnerRecord, slot: number): string {
  const bytes = digest(`${record.salt}/${slot}`).slice(0, 6);
  return prefix + bytes.replace(/../g, ":$&");
}

/** One that we added is found by its MAC, because on some platforms positions shift. */
export function findNic(config: VmConfig, record: OwnerRecord, slot: number): Nic | undefined {
  const own = gettingNewMac(config, record, String(slot));
  if (own) return own;
  const others = Object.keys(record.pendingUpdate?.devices.nic ?? {}).map((key) => gettingNewMac(config, record, key));
  const candidates = config.nics.filter((nic) => !others.includes(nic));
  const added = Object.values(record.nics);
  return (
    candidates.find(({ mac }) => macsOf(record, String(slot)).includes(mac)) ??
    candidates.find((nic) => nic.slot === slot && !added.includes(nic.mac))
  );
}

/** The MAC that the record has for a key, and the one from before the pending update. */
function macsOf(record: OwnerRecord, key: string): (string | undefined)[] {
  return [record.nics[key], record.pendingUpdate?.devices.nic[key]?.was?.mac];
}

/** While a NIC's MAC is being changed, either MAC may be another NIC's too, as in a swap. So its place decides. */
function gettingNewMac(config: VmConfig, record: OwnerRecord, key: string): Nic | undefined {
  const before = record.pendingUpdate?.devices.nic[key];
  if (!before?.fields.includes("mac")) return undefined;
  const nic = config.nics.find(({ slot }) => slot === before.was?.slot);
  return nic && (!(key in record.nics) || macsOf(record, key).includes(nic.mac)) ? nic : undefined;
}

/** Notes from a backup may have a NIC under a key that it has left. A pinned MAC in its own place settles that. */
export function nicsAsAttached(desired: Desired, record: OwnerRecord, config: VmConfig): OwnerRecord["nics"] {
  if (record.pendingUpdate) return record.nics;
  const inPlace = desired.nics.filter(({ slot, mac }) =>
    config.nics.some((nic) => nic.slot === slot && nic.mac === mac),
  );
  const entries = Object.entries(record.nics).map(([key, mac]) => ({
    key,
    mac,
    now: inPlace.find((nic) => nic.mac === mac),
  }));
  return Object.fromEntries([
    ...entries.flatMap(({ key, mac, now }) => (now ? [] : [[key, mac]])),
    ...entries.flatMap(({ mac, now }) => (now ? [[now.slot, mac]] : [])),
  ]);
}

export function nicChanges(situation: Situation, config: VmConfig): NicChange[] {
  const { desired, record } = situation;
  const journalled = Object.keys({ ...record.nics, ...record.pendingUpdate?.devices.nic }).map(Number);
  const slots = new Set([...desired.nics.map(({ slot }) => slot), ...journalled]);
  return [...slots]
    .filter((slot) => !isWithinAny(`nics[${slot}]`, desired.untouched))
    .sort((one, other) => one - other)
    .flatMap((slot) => nicChange(situation, config, slot) ?? []);
}

function nicChange({ desired, record, rules }: Situation, config: VmConfig, slot: number): NicChange | undefined {
  const declared = desired.nics.find((nic) => nic.slot === slot);
  const before = record.pendingUpdate?.devices.nic[slot];
  const key = String(slot);
  const from = findNic(config, record, slot);
  if (!declared && slot in record.nics)
    return from && macsOf(record, key).includes(from.mac) ? { kind: "nic", key, from } : undefined;
  if (!declared && !before?.was) return undefined;

  const base = from ?? before?.was;
  const { mac, ...settings } = {
    ...(base && DEVICE_KINDS.nic.fields(base)),
    ...wantedFields("nic", { ...declared?.settings, mac: declared?.mac }, before),
  };
  const to: Nic = {
    slot: from?.slot ?? slot,
    mac: String(mac ?? record.nics[slot] ?? madeUpMac(rules.macPrefix, record, slot)),
    settings,
  };
  return from && changedFields("nic", from, to).length === 0 ? undefined : { kind: "nic", key, from, to };
}

/** The NIC in a slot once the changes are made. */
export function nicAfter(situation: Situation, config: VmConfig, slot: number): Nic | undefined {
  const change = nicChanges(situation, config).find((each) => each.key === String(slot));
  return change ? change.to : findNic(config, situation.record, slot);
}

export const nicPlanner: DevicePlanner<"nic"> = {
  find: (config, record, key) => findNic(config, record, Number(key)),
  keys: (record) => Object.keys(record.nics),

  claim(_situation, record, pending, { key, from, to }) {
    // On the way back to its old MAC, the record keeps the newer one. `findNic` then finds the NIC under either.
    const goesBack = to?.mac === pending.devices.nic[key]?.was?.mac;
    if (to && !goesBack && (!from || key in record.nics)) record.nics[key] = to.mac;
  },

  release({ record, vm }, closed) {
    for (const [key, mac] of Object.entries(record.nics)) {
      const stored = findNic(vm.stored, record, Number(key));
      const has = (config?: VmConfig): boolean => config?.nics.some((nic) => nic.mac === mac) ?? false;
      const awaitsRemoval = has(vm.running) && !has(vm.stored);
      if (stored && macsOf(record, key).includes(stored.mac)) closed.nics[key] = stored.mac;
      else if (!awaitsRemoval) delete closed.nics[key];
    }
  },

  aimAt(target, key, nic) {
    if (nic) target.nics.push({ slot: Number(key), mac: nic.mac, settings: nic.settings });
  },
};
