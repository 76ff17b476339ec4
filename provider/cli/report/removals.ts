// Pulumi asks a provider nothing before a deletion, so the report looks at those VMs itself.
import pLimit from "p-limit";
import type { Driver } from "../../drivers/contract";
import { parseVmId } from "../../record/ids";
import { recordOn } from "../../record/record-format";
import { isOffline } from "../../schema/hidden";
import { isPlainObject } from "../../schema/paths";
import { SECOND, systemClock, withDeadline } from "../../time";
import { openDriver } from "../connect";
import type { PreviewStep } from "./preview";

const LOOK_TIMEOUT = 20 * SECOND;

/** What deleting a VM would take, or that `up` is going to leave it. */
export type Removal = { sizes: number[]; snapshots: string[] } | "not ours";

/** By Pulumi id. A VM that can't be looked at is missing, and so counts at its worst. */
export async function lookAtRemovals(steps: PreviewStep[]): Promise<Map<string, Removal>> {
  const found = new Map<string, Removal>();
  const drivers = new Map<string, Promise<Driver>>();
  const lookAt = async ({ oldState }: PreviewStep): Promise<void> => {
    const typed = withoutSecrets(oldState?.inputs?.hypervisor);
    const key = JSON.stringify(typed);
    if (!typed || !oldState?.id) return;
    const driver = drivers.get(key) ?? Promise.resolve(typed).then(openDriver);
    drivers.set(key, driver);
    const removal = await look(await driver, oldState.id);
    if (removal) found.set(oldState.id, removal);
  };
  const looks = (): Promise<unknown> => pLimit(8).map(steps, (step) => lookAt(step).catch(() => {}));
  if (!isOffline(process.env)) await withDeadline(systemClock, LOOK_TIMEOUT, () => new Error(), looks).catch(() => {});
  await Promise.allSettled([...drivers.values()].map(async (driver) => (await driver).close()));
  return new Map(found);
}

async function look({ vms }: Driver, id: string): Promise<Removal | undefined> {
  const { claim, ...ref } = parseVmId(id);
  const vm = await vms.observe(ref);
  // Only state could show that this is the cluster that it was made on.
  if (!vm) return undefined;
  const record = recordOn(vm);
  if (!record || (record.claim !== claim && record.creation === "finished")) return "not ours";
  const snapshots = (await vms.snapshots?.list(vm)) ?? [];
  return { sizes: vm.stored.disks.map(({ size }) => size), snapshots: snapshots.map(({ name }) => name) };
}

/** A preview hides secrets. Without them, the login comes from the environment. */
function withoutSecrets(typed: unknown): unknown {
  if (!isPlainObject(typed)) return typed === "[secret]" ? undefined : typed;
  return Object.fromEntries(
    Object.entries(typed).flatMap(([key, value]) => (value === "[secret]" ? [] : [[key, withoutSecrets(value)]])),
  );
}
