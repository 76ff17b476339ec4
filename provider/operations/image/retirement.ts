import pLimit from "p-limit";
import type { Driver, Reporter, StoredImage } from "../../drivers/contract";
import { nameOf, type ObservedVm } from "../../drivers/model";
import { failedAs } from "../../errors";
import { explain } from "../../log";
import { sourcesIn, splitSourceKey } from "../../plan/sources";
import { parseImageId } from "../../record/ids";
import type { OwnerRecord } from "../../record/record";
import { decodeRecord, encodeRecord, recordOn } from "../../record/record-format";
import { retry } from "../../retry";
import type { Call } from "../kind";

// An image that the program has dropped stays for as long as a VM of ours needs it, and goes with the last one.

/** Deletes the image, or retires it if it is our own VMs that still need it. */
export async function deleteOrRetire(
  { images, vms }: Driver,
  id: string,
  image: StoredImage,
  record: OwnerRecord,
  reporter: Reporter,
): Promise<void> {
  try {
    await images.delete(image, reporter);
  } catch (error) {
    if (!failedAs(error, "refused")) throw error;
    const seen = await pLimit(8).map(await vms.list(), (vm) => vm.look().catch(() => undefined));
    const holders = seen.flatMap((vm) => (vm && namesImage(vm, id) ? [JSON.stringify(nameOf(vm))] : []));
    if (holders.length === 0) throw error;
    await images.writeRecord(image, encodeRecord({ ...record, retired: true }));
    reporter.warn(
      `kept for now, since it may be needed by ${holders.slice(0, 10).join(", ")}. It goes with the last VM that needs it.`,
    );
  }
}

function namesImage(vm: ObservedVm, id: string): boolean {
  const record = recordOn(vm);
  return record !== undefined && sourcesIn(record).includes(`image:${id}`);
}

/** After a VM has lost a disk, or has gone. The driver refuses to delete an image that anything still needs. */
export async function eraseRetiredImages(
  { hypervisor, reporter, session: { clock } }: Call<unknown>,
  record: OwnerRecord | undefined,
): Promise<void> {
  const { images } = (await hypervisor()).driver;
  for (const [kind, id] of (record ? sourcesIn(record) : []).map(splitSourceKey)) {
    if (kind !== "image") continue;
    const place = parseImageId(id);
    const erase = async (): Promise<void> => {
      const image = await images.find(place);
      const { retired, claim } = decodeRecord(image?.record) ?? {};
      if (image && retired && claim === place.claim) await images.delete(image, reporter);
    };
    // The VM is as declared, so this is no reason to fail.
    await retry(clock, { tries: 4 }, erase).catch((error: unknown) => {
      if (!failedAs(error, "refused")) reporter.warn(`could not look after the image ${place.name}: ${explain(error)}`);
    });
  }
}
