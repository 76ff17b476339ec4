import type { NewVm, Search, VmDriver } from "../drivers/contract";
import { nameOf, type ObservedVm } from "../drivers/model";
import { SteadyError } from "../errors";
import type { OwnerRecord } from "../record/record";
import { recordOn } from "../record/record-format";
import { retry, type RetryPolicy } from "../retry";
import { SECOND } from "../time";
import type { Context } from "./job";

const RETRIES: RetryPolicy = { tries: 6, firstPause: SECOND / 2 };

export async function holdersOf(name: string, vms: VmDriver, search?: Search): Promise<ObservedVm[]> {
  return (await vms.find(name, search)).filter((vm) => nameOf(vm) === name);
}

/** Makes the VM exist. After a failure it looks for what the attempt left, and goes on from there. */
export async function makeExist(
  context: Context,
  request: NewVm,
  record: OwnerRecord,
  left?: ObservedVm,
): Promise<ObservedVm> {
  const { vms, reporter, clock } = context;
  return retry(clock, RETRIES, async (again) => {
    const unfinished = again ? await leftBy(context, left ? nameOf(left) : request.name, record) : left;
    reporter.progress("creating");
    const vm = await vms.observe(await vms.create(request, unfinished, reporter));
    if (!vm) throw new SteadyError("refused", "Someone deleted it as soon as it was made.");
    return vm;
  });
}

/** The VM that was made with this record, if any was. */
export async function leftBy(
  { vms, reporter }: Context,
  name: string,
  record: OwnerRecord,
): Promise<ObservedVm | undefined> {
  return (await holdersOf(name, vms, { afterCreations: reporter })).find((vm) => recordOn(vm)?.salt === record.salt);
}
