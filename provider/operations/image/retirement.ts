import pLimit from "p-limit";
import type { Driver, ImageDriver, Reporter, StoredImage } from "../../drivers/contract";
import { nameOf, type ObservedVm } from "../../drivers/model";
import { failedAs } from "../../errors";
import { explain } from "../../log";
import { sourcesIn, splitSourceKey } from "../../plan/sources";
import { parseImageId } from "../../record/ids";
import type { OwnerRecord } from "../../record/record";
import { decodeRecord, encodeRecord, recordOn } from "../../record/record-format";
import { retry } from "../../retry";
import type { Clock } from "../../time";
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

async function retiredImagesOf(images: ImageDriver, record: OwnerRecord | undefined): Promise<StoredImage[]> {
  const ids = (record ? sourcesIn(record) : []).map(splitSourceKey).filter(([kind]) => kind === "image");
  const found = ids.map(async ([, id]) => {
    const place = parseImageId(id);
    const image = await images.find(place);
    const { retired, claim } = decodeRecord(image?.record) ?? {};
    return image && retired && claim === place.claim ? [image] : [];
  });
  return (await Promise.all(found)).flat();
}

/** After a VM has lost a disk, or has gone. The driver refuses to delete an image that anything still needs. */
export async function eraseRetiredImages(call: Call<unknown>, record: OwnerRecord | undefined): Promise<void> {
  const { images } = (await call.hypervisor()).driver;
  return eraseRetired(images, { clock: call.session.clock, reporter: call.reporter }, record);
}

export async function eraseRetired(
  images: ImageDriver,
  { clock, reporter }: { clock: Clock; reporter: Reporter },
  record: OwnerRecord | undefined,
): Promise<void> {
  const unlessNeeded = (error: unknown): void => {
    if (!failedAs(error, "refused")) throw error;
  };
  try {
    await retry(clock, { tries: 4 }, async () => {
      for (const image of await retiredImagesOf(images, record))
        await images.delete(image, reporter).catch(unlessNeeded);
    });
  } catch (error) {
    // The VM is as declared, so this is no reason to fail.
    reporter.warn(`an old image of this VM may be left over: ${explain(error)}`);
  }
}

export async function warnOfRetiredImages(call: Call<unknown>, record: OwnerRecord | undefined): Promise<void> {
  for (const { name } of await retiredImagesOf((await call.hypervisor()).driver.images, record)) {
    call.reporter.warn(`is gone, and its old image ${name} stays. Delete that by hand if no other VM needs it.`);
  }
}
