import type { StoredImage } from "../../drivers/contract";
import { SteadyError } from "../../errors";
import { because, DELETION } from "../../plan/forecast/forecast";
import { type Diff, replacement } from "../../plan/resources/declaration";
import { changedOrigin, reasonToMove, versionedName } from "../../plan/resources/disk-import";
import { parseImageId } from "../../record/ids";
import { type ImageMemory, imageMemory } from "../../record/memory";
import { newRecord, type OwnerRecord } from "../../record/record";
import { decodeRecord } from "../../record/record-format";
import { namesIn } from "../../schema/declare";
import { contentArguments, type DiskImportSpec, placeArguments } from "../../schema/disk-import";
import { overlaps } from "../../schema/paths";
import { newClaim, remainsOf } from "../killed-creates";
import type { Call, Kind, Prior, Result } from "../kind";
import { contentKey, contentOf, declaredContent, validateLocalFile } from "./content";
import { diffHardware } from "./hardware";
import { createIso, deleteIso, diffIso, updateIso, validateIso } from "./iso";
import { deleteOrRetire } from "./retirement";
import { finishImport, resultOf, validateImport } from "./store";

type ImageCall = Call<DiskImportSpec>;
type PriorImage = Prior<DiskImportSpec, ImageMemory>;

export const imageKind: Kind<DiskImportSpec, ImageMemory> = {
  name: "diskImport",
  noun: "image",
  schema: (schemas) => schemas.diskImport,
  deletesFirst: () => false,

  memory: imageMemory,

  async validate(call) {
    if (namesIn({ ...placeArguments, ...contentArguments }).some((path) => overlaps(path, call.unknown)))
      return undefined;
    if (call.spec.as === "iso") return validateIso(call).then(() => undefined);
    const name = await foresee(call);
    await validateLocalFile(call.spec);
    await validateImport(call, name);
    return undefined;
  },
  diff,
  create: (call) => (call.spec.as === "iso" ? createIso(call) : create(call)),

  async update(call, prior) {
    if (isIso(prior)) return updateIso(call, prior);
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
    // An ISO stays in state even if it is gone, as an image does.
    if (isIso(prior)) return prior;
    const image = await look(call, prior);
    // One that is gone stays in state: importing it again under its id spares the VMs made from it a reimage.
    if (!image) return prior;
    return recordOf(image, prior) && resultOf(call, parseImageId(prior.id), image, prior.memory.content);
  },

  async delete(call, prior) {
    call.requireApproval([DELETION]);
    if (isIso(prior)) return deleteIso(call, prior);
    const image = await look(call, prior);
    if (!image) return;
    const record = decodeRecord(image.record);
    if (record?.claim !== parseImageId(prior.id).claim) {
      return call.reporter.warn("left in place: its record doesn't say that it belongs to this resource.");
    }
    await deleteOrRetire((await call.hypervisor()).driver, prior.id, image, record, call.reporter);
  },
};

function isIso({ id }: PriorImage): boolean {
  return parseImageId(id).as === "iso";
}

/** Tells the VMs that are made from it what it is going to hold, and gives its name. */
async function foresee(call: ImageCall): Promise<string> {
  const { spec, name, hidden, session } = call;
  // If its sums file can't be read now, their source stays unknown, and is forecast at its worst.
  const content = await contentOf(call).catch(() => undefined);
  const versioned = versionedName(spec.name ?? name, await contentKey(spec), 1);
  if (content) session.foreseenImages.set(hidden.urn, { name: versioned, content });
  return versioned;
}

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

async function diff(call: ImageCall, prior: PriorImage, fromState: boolean): Promise<Diff> {
  call.session.knownImages.set(`image:${prior.id}`, declaredContent(prior.spec));
  const move = reasonToMove(call, prior.spec);
  if (move && fromState && !move.unknown) await foresee(call).catch(() => {});
  if (move) return replacement(move, false);
  const changed = changedOrigin(call.spec, prior.spec);
  if ((await contentKey(call.spec, changed ? undefined : prior.memory.content)) !== prior.memory.content) {
    return replacement(
      because(
        changed ?? "path",
        changed === "checksum" ? "checksum has changed" : `${changed ?? "path"} brings new content`,
      ),
      false,
    );
  }

  if (isIso(prior)) return diffIso(call, prior, fromState);
  const image = fromState ? prior.memory.image : await look(call, prior);
  if (!image)
    return {
      changes: true,
      forecast: { changes: [because("name", "the image is gone, and is imported again", true)] },
    };
  const record = recordOf(image, prior);
  if (!record) return replacement(because("name", "something else holds its name", true), false);
  if (image.altered) call.reporter.warn(`${image.altered}. VMs that are linked to it may read wrong data.`);
  const outdated = record.creation !== "finished" || record.owner !== call.owner || image.record === undefined;

  const driver = fromState ? undefined : (await call.hypervisor()).driver;
  if (!image.vm || !record.vm) {
    if (call.spec.hardware && driver) await validateImport(call, image.name);
    return { changes: outdated };
  }
  const vm = driver ? await driver.vms.observe(image.vm) : prior.memory.vm;
  if (!vm) return { changes: true };
  const result = await diffHardware(call, prior.spec, { vm, record }, await call.platform.rules(), driver);
  return { ...result, changes: result.changes || outdated };
}

/** Takes the first versioned name that is free, or that an earlier attempt of this resource left unfinished. */
async function create(call: ImageCall): Promise<Result<ImageMemory>> {
  const { spec, owner, reporter } = call;
  const { images } = (await call.hypervisor()).driver;
  const content = await contentKey(spec);
  const { names, isUnstored } = await remainsOf(call);
  for (const former of names.slice(1)) {
    // A killed create has left it under a name that the program no longer gives. Nothing can have been made from it.
    const image = await images.find(
      { name: versionedName(former, content, 1), storage: spec.storage, node: spec.node },
      { afterCreations: reporter },
    );
    if (image && isUnstored(decodeRecord(image.record)?.claim)) await images.delete(image, reporter);
  }
  for (let attempt = 1; ; attempt++) {
    const place = {
      name: versionedName(spec.name ?? call.name, content, attempt),
      storage: spec.storage,
      node: spec.node,
    };
    const holder = await images.find(place, { afterCreations: reporter });
    const left = decodeRecord(holder?.record);
    const isUnfinished = left?.owner === owner && left.creation === "unfinished";
    if (holder && !isUnfinished && !isUnstored(left?.claim)) continue;
    const claim = left && left.creation !== "unfinished" ? left.claim : newClaim(call);
    const record = left
      ? { ...left, owner, claim }
      : { ...newRecord(owner, claim), source: { key: content, id: content, content: await contentOf(call) } };
    return finishImport(call, { ...place, claim }, record, holder);
  }
}
