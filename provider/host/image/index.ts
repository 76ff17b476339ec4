import { isDeepStrictEqual } from "node:util";
import type { StoredImage } from "../../drivers/contract";
import { SteadyError } from "../../errors";
import { decodeRecord, newRecord, type OwnerRecord, randomId } from "../../reconcile/record";
import { namesIn } from "../../schema/declare";
import { contentArguments, type DiskImportSpec, placeArguments } from "../../schema/disk-import";
import { overlaps } from "../../schema/paths";
import { parseImageId } from "../ids";
import type { Call, Kind, Prior, Result, Verdict } from "../kind";
import { contentKey, versionedName, vetLocalFile } from "./content";
import { hardwareOutlook } from "./hardware";
import { finishImport, type ImageMemory, resultOf, vetImport } from "./store";

type ImageCall = Call<DiskImportSpec>;
type PriorImage = Prior<DiskImportSpec, ImageMemory>;

/** A change to any of these makes a new image. */
const PLACE = namesIn(placeArguments);
const CONTENT = namesIn(contentArguments);

export const imageKind: Kind<DiskImportSpec, ImageMemory> = {
  name: "diskImport",
  noun: "image",
  schema: (schemas) => schemas.diskImport,
  deletesFirst: () => false,

  async vet(call) {
    if ([...PLACE, ...CONTENT].some((path) => overlaps(path, call.unknown))) return undefined;
    await vetLocalFile(call.spec);
    await vetImport(call, versionedName(call.spec.name ?? call.name, await contentKey(call.spec), 1));
    return undefined;
  },
  diff,
  create,

  async update(call, prior) {
    const image = await look(call, prior);
    const place = parseImageId(prior.id);
    const { content } = prior.memory;
    if (!image && (await contentKey(call.spec)) !== content) {
      throw new SteadyError(
        "refused",
        "It is gone, and its file has changed since the preview. Run `pulumi up` again.",
      );
    }
    const fresh = { ...newRecord(call.owner, place.claim), source: { key: content, id: content } };
    const record = image ? recordOf(image, prior) : fresh;
    if (!record)
      throw new SteadyError("refused", "Something else holds its name now. Run `pulumi refresh`, then `pulumi up`.");
    return finishImport(call, place, { ...record, owner: call.owner }, image);
  },

  async read(call, prior) {
    const image = await look(call, prior);
    // One that is gone stays in state: importing it again under its id spares the VMs made from it a reimage.
    if (!image) return prior;
    return recordOf(image, prior) && resultOf(call, parseImageId(prior.id), image, prior.memory.content);
  },

  async delete(call, prior) {
    const image = await look(call, prior);
    if (!image) return;
    if (decodeRecord(image.record)?.claim !== parseImageId(prior.id).claim) {
      return call.reporter.warn("left in place: its record doesn't say that it belongs to this resource.");
    }
    await (await call.hypervisor()).driver.images.delete(image, call.reporter);
  },
};

async function look(call: ImageCall, { id, memory }: PriorImage): Promise<StoredImage | undefined> {
  const hypervisor = await call.hypervisor();
  const { images } = hypervisor.driver;
  // After a killed repair, the image is under its old name with an id that state doesn't know.
  const image = (await images.observe(memory.image.id)) ?? (await images.find(parseImageId(id)));
  if (!image) await hypervisor.confirmGone(memory.cluster);
  return image;
}

function recordOf(image: StoredImage, { id, memory }: PriorImage): OwnerRecord | undefined {
  const record =
    decodeRecord(image.record) ?? (image.id === memory.image.id ? decodeRecord(memory.image.record) : undefined);
  return record?.claim === parseImageId(id).claim ? record : undefined;
}

async function reasonToReplace(
  { spec, unknown }: ImageCall,
  prior: PriorImage,
): Promise<[path: string, because: string] | undefined> {
  const undecided = [...PLACE, "url", "path", "smb.url", "checksum"].find((path) => overlaps(path, unknown));
  if (undecided) return [undecided, `${undecided} (not known yet) may make a new image`];
  const moved = PLACE.find((path) => spec[path] !== prior.spec[path]);
  if (moved) return [moved, `${moved} has changed`];

  const changed = CONTENT.find((path) => !isDeepStrictEqual(spec[path], prior.spec[path]));
  const same = (await contentKey(spec, changed ? undefined : prior.memory.content)) === prior.memory.content;
  return same ? undefined : [changed ?? "path", `${changed ?? "path"} brings new content`];
}

async function diff(call: ImageCall, prior: PriorImage, fromState: boolean): Promise<Verdict> {
  const replacement = await reasonToReplace(call, prior);
  const anew = ([path, because]: [string, string]): Verdict => ({
    changes: true,
    replace: { path, because, deleteFirst: false },
  });
  if (replacement) return anew(replacement);

  const image = fromState ? prior.memory.image : await look(call, prior);
  if (!image) return { changes: true, forecast: "will change live: the image is gone, and is imported again (drift)." };
  const record = recordOf(image, prior);
  if (!record) return anew(["name", "something else holds its name (drift)"]);
  const outdated = record.creation !== "finished" || record.owner !== call.owner || image.record === undefined;

  const driver = fromState ? undefined : (await call.hypervisor()).driver;
  if (!image.vm || !record.vm) {
    if (call.spec.hardware && driver) await vetImport(call, image.name);
    return { changes: outdated };
  }
  const vm = driver ? await driver.vms.observe(image.vm) : prior.memory.vm;
  if (!vm) return { changes: true };
  const verdict = await hardwareOutlook(call, prior.spec, { vm, record }, await call.platform.rules(), driver);
  return { ...verdict, changes: verdict.changes || outdated };
}

/** Takes the first versioned name that is free, or that an earlier attempt of this resource left unfinished. */
async function create(call: ImageCall): Promise<Result<ImageMemory>> {
  const { spec, owner, reporter } = call;
  const { images } = (await call.hypervisor()).driver;
  const content = await contentKey(spec);
  for (let attempt = 1; ; attempt++) {
    const place = {
      name: versionedName(spec.name ?? call.name, content, attempt),
      storage: spec.storage,
      node: spec.node,
    };
    const holder = await images.find(place, { settle: reporter });
    const left = decodeRecord(holder?.record);
    if (holder && !(left?.owner === owner && left.creation === "unfinished")) continue;
    const claim = randomId();
    const record = left ? { ...left, claim } : { ...newRecord(owner, claim), source: { key: content, id: content } };
    return finishImport(call, { ...place, claim }, record, holder);
  }
}
