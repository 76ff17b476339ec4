import { converge } from "../../apply/converge";
import { Abandoned, capped, outOfTime } from "../../apply/job";
import type { Driver, NewImage, StoredImage } from "../../drivers/contract";
import { SteadyError } from "../../errors";
import { explain } from "../../log";
import { desiredTemplate } from "../../plan/resources/disk-import";
import { type ImageId, imageIdOf } from "../../record/ids";
import type { ImageMemory } from "../../record/memory";
import { newRecord, type OwnerRecord } from "../../record/record";
import { decodeRecord, encodeRecord } from "../../record/record-format";
import { retry, type RetryPolicy } from "../../retry";
import type { DiskImportSpec } from "../../schema/disk-import";
import { refuseIfAny } from "../../schema/problem";
import { HOUR, SECOND, withDeadline } from "../../time";
import { contextOf, withManagedSettings } from "../common";
import { type Call, PartialFailure, type Result } from "../kind";
import { withContent } from "./content";

type ImageCall = Call<DiskImportSpec>;

export const RETRIES: RetryPolicy = { tries: 3, firstPause: SECOND };

function withRequest<T>(
  call: ImageCall,
  name: string,
  record: OwnerRecord,
  importing: boolean,
  use: (request: NewImage) => Promise<T>,
): Promise<T> {
  const { storage, node, smb } = call.spec;
  const { settings, disks } = desiredTemplate(call, false);
  const request = { name, storage, node, record: encodeRecord(record), settings, bootDisk: disks.boot };
  return smb
    ? use({ ...request, from: { smb } })
    : withContent(call, importing, (content) => use({ ...request, from: { content } }));
}

export async function validateImport(call: ImageCall, name: string): Promise<void> {
  const { images, label } = (await call.hypervisor()).driver;
  if (call.spec.hardware && !images.asTemplates) {
    refuseIfAny([
      {
        path: "hardware",
        message: `has no meaning on ${label}, where an image is a bare volume. Put it on the ClonedVm`,
      },
    ]);
  }
  refuseIfAny(await withRequest(call, name, newRecord(call.owner), false, (request) => images.validate(request)));
}

async function importContent(
  call: ImageCall,
  { images }: Driver,
  place: ImageId,
  record: OwnerRecord,
  left?: StoredImage,
): Promise<StoredImage> {
  const { reporter, session, deadline } = call;
  const { clock } = session;
  await validateImport(call, place.name);
  return retry(clock, RETRIES, async (again) => {
    const unfinished = again ? await images.find(place, { afterCreations: reporter }) : left;
    if (unfinished && decodeRecord(unfinished.record)?.salt !== record.salt) {
      throw new SteadyError(
        "refused",
        `Something else has just taken the name ${place.name}. Run \`pulumi up\` again.`,
      );
    }
    const timeout = capped({ deadline, clock }, 48 * HOUR);
    const work = (request: NewImage): Promise<StoredImage> =>
      withDeadline(clock, timeout, outOfTime, () => images.import(request, unfinished, reporter));
    return withRequest(call, place.name, record, true, work);
  });
}

/** Imports the content unless it is there, gives a template its hardware, and marks the image finished. */
export async function finishImport(
  call: ImageCall,
  place: ImageId,
  begun: OwnerRecord,
  left?: StoredImage,
): Promise<Result<ImageMemory>> {
  const { driver } = await call.hypervisor();
  const context = contextOf(call, driver.vms);
  const content = begun.source?.key ?? "";
  // A record names its template only once the content is whole.
  const whole = left && (begun.creation !== "unfinished" || begun.vm);
  const image = whole ? left : await importContent(call, driver, place, begun, left);
  let record = begun;
  const writeRecord = async (creation: OwnerRecord["creation"]): Promise<StoredImage> => {
    if (await context.abandoned()) throw new Abandoned();
    const text = encodeRecord({ ...record, creation });
    if (text !== image.record) await driver.images.writeRecord(image, text);
    return { ...image, record: text };
  };

  try {
    const vm = image.vm && (await driver.vms.observe(image.vm));
    if (vm) {
      const desired = desiredTemplate(call, begun.creation === "finished");
      ({ record } = await converge({
        ...context,
        vm: await withManagedSettings(driver.vms, vm, desired.settings),
        desired,
        record: (record = { ...record, vm: vm.uuid }),
      }));
    }
    const result = await resultOf(call, place, image, content);
    return { ...result, memory: { ...result.memory, image: await writeRecord("finished") } };
  } catch (error) {
    const failed = begun.creation === "finished" ? image : await writeRecord("failed").catch(() => image);
    const memory = { cluster: await (await call.hypervisor()).identity(), content, image: failed };
    throw new PartialFailure(explain(error), { id: imageIdOf(place), outputs: outputsOf(image), memory });
  }
}

function outputsOf({ id, name, storage, size, vm }: StoredImage): Result<ImageMemory>["outputs"] {
  return { name, storage, size, imageId: id, vmId: vm?.vmId };
}

export async function resultOf(
  call: ImageCall,
  place: ImageId,
  image: StoredImage,
  content: string,
): Promise<Result<ImageMemory>> {
  const hypervisor = await call.hypervisor();
  const { vms } = hypervisor.driver;
  const seen = image.vm && (await vms.observe(image.vm));
  const vm = seen && (await withManagedSettings(vms, seen, call.spec.hardware));
  const size = vm?.stored.disks[0]?.size ?? image.size;
  return {
    id: imageIdOf(place),
    outputs: outputsOf({ ...image, size }),
    memory: { cluster: await hypervisor.identity(), content, image, vm },
  };
}
