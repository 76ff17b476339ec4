// `steadyvm snapshots` and `steadyvm restore`. They need no Pulumi state: the VM and its snapshots say all.
import { restore } from "../apply/restore";
import { snapshotsOf } from "../apply/snapshots";
import type { Driver, Reporter } from "../drivers/contract";
import type { ObservedVm } from "../drivers/model";
import { SteadyError } from "../errors";
import { findProvenDisk } from "../plan/differences/disk-identity";
import { announcingRestore, hasUnfinishedUpdate, lossesOf } from "../plan/restore";
import { randomId } from "../record/digest";
import { recordOn } from "../record/record-format";
import { type OwnSnapshot, ownSnapshots } from "../record/snapshot-record";
import type { Clock } from "../time";
import { untouched } from "./common";
import { eraseRetired } from "./image/retirement";

/** Ours, newest first. */
export async function listSnapshots({ vms }: Driver, vm: ObservedVm): Promise<OwnSnapshot[]> {
  return ownSnapshots(vm, await snapshotsOf(vms).list(vm)).filter(({ partial }) => !partial);
}

export interface PlannedRestore {
  snapshot: OwnSnapshot;
  /** What it costs, in whole sentences. */
  warnings: string[];
  ends: "running" | "stopped";
  run(context: { clock: Clock; reporter: Reporter }): Promise<ObservedVm>;
}

/** Asks all that can refuse, and writes nothing. */
export async function planRestore(driver: Driver, vm: ObservedVm, name: string): Promise<PlannedRestore> {
  const { vms, images } = driver;
  const refuse = (why: string): never => {
    throw new SteadyError("refused", `${why}. ${untouched(vm)}`);
  };
  const all = await listSnapshots(driver, vm);
  const offer = all.length > 0 ? `Ours are ${all.map((each) => each.name).join(", ")}` : "It has none of ours";
  const snapshot =
    all.find((each) => each.name === name.trim().toLowerCase()) ??
    refuse(`We took no snapshot of it that is called ${JSON.stringify(name)}. ${offer}`);
  const record = recordOn(vm) ?? refuse("It has no record, so no stack manages it. Use the platform's own tools");
  if (vm.power === "saved") refuse("Its memory is saved to disk. Start it first");
  const announced = announcingRestore(record, vm, snapshot.name);
  const ours = Object.keys(record.disks).flatMap((key) => findProvenDisk(vm.stored, record, key) ?? []);
  const isNearlyDone = announced.restoring?.done;
  const obstacle = isNearlyDone ? undefined : await snapshotsOf(vms).validateRestore(vm, snapshot.name, ours);
  if (obstacle) refuse(obstacle);

  const unfinished = hasUnfinishedUpdate(record, vm)
    ? ["An update of this VM is unfinished. Make sure that no `pulumi up` is running."]
    : [];
  return {
    snapshot,
    warnings: isNearlyDone
      ? ["An earlier run has restored it already, and this one only finishes that. To go back once more, run it again."]
      : [...lossesOf(announced, snapshot, vm), "Its settings and devices go back too.", ...unfinished],
    ends: announced.restoring?.power ?? "stopped",
    async run({ clock, reporter }) {
      // The question may have waited for a long time.
      const now = await vms.observe(vm);
      if (!now || now.record !== vm.record) return refuse("It has changed meanwhile. Run the command again");
      const context = { vms, clock, reporter, run: randomId(), abandoned: async () => false, cancelled: () => false };
      const outcome = await restore(context, { vm: now, record }, snapshot);
      await eraseRetired(images, context, outcome.record);
      return outcome.vm;
    },
  };
}
