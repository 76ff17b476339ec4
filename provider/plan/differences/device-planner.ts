import type { DeviceKind, Devices, KeyedChange, VmConfig } from "../../drivers/model";
import type { OwnerRecord, PendingUpdate } from "../../record/record";
import type { Desired, Situation } from "../desired";

/** How the record and a rollback treat one kind of device. */
export interface DevicePlanner<Kind extends DeviceKind> {
  find(config: VmConfig, record: OwnerRecord, key: string): Devices[Kind] | undefined;
  /** The keys that the record knows. */
  keys(record: OwnerRecord): string[];
  /** Notes in `record` what becomes ours through a change. */
  claim(situation: Situation, record: OwnerRecord, pending: PendingUpdate, change: KeyedChange<Kind>): void;
  /** Drops from `closed` the devices that the VM no longer has. */
  release(situation: Situation, closed: OwnerRecord): void;
  /** Makes `target` ask for exactly this device under `key`, or for none. */
  aimAt(target: Desired, key: string, device: Devices[Kind] | undefined): void;
}
