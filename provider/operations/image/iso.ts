import type { ImageContent } from "../../images";
import { capped, outOfTime } from "../../apply/job";
import type { ImagePlace } from "../../drivers/contract";
import type { StoredIso } from "../../drivers/iso-contract";
import { SteadyError } from "../../errors";
import { because } from "../../plan/forecast/forecast";
import type { Diff } from "../../plan/resources/declaration";
import { versionedName } from "../../plan/resources/disk-import";
import { type ImageId, imageIdOf, parseImageId } from "../../record/ids";
import type { ImageMemory } from "../../record/memory";
import { retry } from "../../retry";
import type { DiskImportSpec } from "../../schema/disk-import";
import { HOUR, withDeadline } from "../../time";
import { newClaim, remainsOf } from "../killed-creates";
import type { Call, Prior, Result } from "../kind";
import { contentKey, validateLocalFile, withContent } from "./content";
import { RETRIES } from "./store";

// A DiskImport with `as: "iso"`. It is a file with no record, so its name holds the claim that proves it ours.

type IsoCall = Call<DiskImportSpec>;
type PriorIso = Prior<DiskImportSpec, ImageMemory>;

function placeFor({ spec }: IsoCall, name: string, content: string, claim: string): ImagePlace {
  return {
    name: `${versionedName(name.replace(/\.iso$/i, "").slice(0, 40), content, 1)}-${claim.slice(0, 8)}`,
    storage: spec.storage,
    node: spec.node,
  };
}

export async function validateIso(call: IsoCall): Promise<void> {
  const { isos } = (await call.hypervisor()).driver;
  await validateLocalFile(call.spec);
  await withContent(call, false, () => isos.choosePlace(placeFor(call, call.name, "", "")));
}

export async function createIso(call: IsoCall): Promise<Result<ImageMemory>> {
  const { isos } = (await call.hypervisor()).driver;
  const [content, claim] = [await contentKey(call.spec), newClaim(call)];
  const place = await isos.choosePlace(placeFor(call, call.spec.name ?? call.name, content, claim));
  // Pulumi never heard of these, so no VM of ours can have been given one.
  for (const attempt of (await remainsOf(call)).attempts) {
    const left = { ...place, name: placeFor(call, attempt.name, content, attempt.claim).name };
    if ((await isos.usersOf(left)).length === 0) await isos.delete(left);
  }
  return store(call, { ...place, claim, as: "iso" }, content);
}

async function store(call: IsoCall, place: ImageId, content: string): Promise<Result<ImageMemory>> {
  const { isos } = (await call.hypervisor()).driver;
  const {
    session: { clock },
    deadline,
    reporter,
  } = call;
  const upload = (bytes: ImageContent): Promise<void> =>
    withDeadline(clock, capped({ deadline, clock }, 48 * HOUR), outOfTime, () => isos.import(place, bytes, reporter));
  try {
    return await retry(clock, RETRIES, async () => {
      await withContent(call, true, upload);
      const iso = await isos.find(place);
      if (!iso) throw new SteadyError("busy", "The hypervisor doesn't list the ISO that it has just stored.");
      return isoResult(call, place, iso, content);
    });
  } catch (error) {
    await retry(clock, RETRIES, () => isos.delete(place)).catch(() =>
      reporter.warn(`a part of ${place.name}.iso may be left.`),
    );
    throw error;
  }
}

async function isoResult(
  call: IsoCall,
  place: ImageId,
  { size }: StoredIso,
  content: string,
): Promise<Result<ImageMemory>> {
  const hypervisor = await call.hypervisor();
  const { name, storage } = place;
  const id = hypervisor.driver.vms.isoName(place);
  return {
    id: imageIdOf(place),
    outputs: { name, storage, size, imageId: id },
    memory: { cluster: await hypervisor.identity(), content, image: { id, name, storage, size } },
  };
}

async function look(call: IsoCall, { id, memory }: PriorIso): Promise<StoredIso | undefined> {
  const hypervisor = await call.hypervisor();
  const iso = await hypervisor.driver.isos.find(parseImageId(id));
  if (!iso) await hypervisor.confirmGone(memory.cluster);
  // A repair that was killed may have left a part of it.
  return iso?.size === memory.image.size ? iso : undefined;
}

export async function diffIso(call: IsoCall, prior: PriorIso, fromState: boolean): Promise<Diff> {
  if (fromState || (await look(call, prior))) return { changes: false };
  return {
    changes: true,
    forecast: { changes: [because("name", "the ISO is gone or cut off, and is imported again", true)] },
  };
}

export async function updateIso(call: IsoCall, prior: PriorIso): Promise<Result<ImageMemory>> {
  const [iso, place] = [await look(call, prior), parseImageId(prior.id)];
  return iso ? isoResult(call, place, iso, prior.memory.content) : store(call, place, prior.memory.content);
}

export async function deleteIso(call: IsoCall, prior: PriorIso): Promise<void> {
  const { isos } = (await call.hypervisor()).driver;
  const place = parseImageId(prior.id);
  await retry(call.session.clock, RETRIES, async () => {
    const users = (await look(call, prior)) ? await isos.usersOf(place) : [];
    if (users.length === 0) return isos.delete(place);
    const remedy = "Eject it there, or delete that snapshot, and run `pulumi up` again";
    throw new SteadyError("refused", `It is kept, because these name it: ${users.slice(0, 10).join(", ")}. ${remedy}.`);
  });
}
