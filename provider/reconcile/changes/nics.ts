import type { Nic, NicChange, VmConfig } from "../../drivers/model";
import { isWithinAny } from "../../schema/paths";
import type { Situation } from "../desired";
import { digest, type OwnerRecord } from "../record";
import { changedFields, fieldsOf, wantedFields } from "./fields";

/** The same at every try, so that a NIC whose reply was lost is recognised. */
export function madeUpMac(prefix: string, record: OwnerRecord, slot: number): string {
  const bytes = digest(`${record.salt}/${slot}`).slice(0, 6);
  return prefix + bytes.replace(/../g, ":$&");
}

/** One that we added is found by its MAC, because on some platforms positions shift. */
export function findNic(config: VmConfig, record: OwnerRecord, slot: number): Nic | undefined {
  const macs = [record.nics[slot], record.flight?.nics[slot]?.was?.mac];
  const added = Object.values(record.nics);
  return (
    config.nics.find((nic) => macs.includes(nic.mac)) ??
    config.nics.find((nic) => nic.slot === slot && !added.includes(nic.mac))
  );
}

export function nicChanges(situation: Situation, config: VmConfig): NicChange[] {
  const { desired, record } = situation;
  const journalled = Object.keys({ ...record.nics, ...record.flight?.nics }).map(Number);
  const slots = new Set([...desired.nics.map(({ slot }) => slot), ...journalled]);
  return [...slots]
    .filter((slot) => !isWithinAny(`nics[${slot}]`, desired.untouched))
    .sort((one, other) => one - other)
    .flatMap((slot) => nicChange(situation, config, slot) ?? []);
}

function nicChange({ desired, record, rules }: Situation, config: VmConfig, slot: number): NicChange | undefined {
  const declared = desired.nics.find((nic) => nic.slot === slot);
  const before = record.flight?.nics[slot];
  const unwanted = desired.rollback ? before?.was === null : !declared && slot in record.nics;
  if (unwanted) {
    const from = config.nics.find(({ mac }) => mac === record.nics[slot] || mac === before?.was?.mac);
    return from && { kind: "nic", slot, from };
  }
  if (!declared && !before?.was) return undefined;

  const from = findNic(config, record, slot);
  const base = from ?? before?.was;
  const { mac, ...settings } = {
    ...(base && fieldsOf(base)),
    ...wantedFields({ ...declared?.settings, mac: declared?.mac }, before, Boolean(desired.rollback)),
  };
  const to: Nic = {
    slot: from?.slot ?? slot,
    mac: String(mac ?? record.nics[slot] ?? madeUpMac(rules.macPrefix, record, slot)),
    settings,
  };
  return from && changedFields(from, to).length === 0 ? undefined : { kind: "nic", slot, from, to };
}

/** The NIC in a slot once the changes are made. */
export function nicAfter(situation: Situation, config: VmConfig, slot: number): Nic | undefined {
  const change = nicChanges(situation, config).find((each) => each.slot === slot);
  return change ? change.to : findNic(config, situation.record, slot);
}
