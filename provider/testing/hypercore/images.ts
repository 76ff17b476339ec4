import { randomUUID } from "node:crypto";
import type { IsoPatch, NewIso } from "./bodies";
import { type Cluster, copyGiven } from "./cluster";
import { badGateway, failure, internalError, Refusal, required, schemaViolation } from "./failures";
import { type Image, type Iso, MiB, type Vm } from "./model";
import type { Query, Received } from "./receive";
import { NO_TASK, type Result } from "./tasks";

const TINY_VMDK = 64 * 1024;

/** A qcow2 or vmdk header states the size of the disk. For the other formats, the file's size stands in. */
function virtualSize({ head, size }: Received): number {
  const magic = head.length >= 32 && head.toString("latin1", 0, 4);
  if (magic === "QFI\xfb") return Number(head.readBigUInt64BE(24));
  return magic === "KDMV" ? Number(head.readBigUInt64LE(12)) * 512 : Math.ceil(size / MiB) * MiB;
}

export function uploadImage(cluster: Cluster, query: Query, data: Received): Result {
  const name = query.filename ?? "";
  const size = query.filesize ?? "";
  if (!name || !/^\d+$/.test(size)) throw schemaViolation(["In query", "filename and filesize are required"]);
  if (!/\.(qcow2|vmdk|vhdx?|img)$/.test(name)) throw failure(400, `Unsupported file type: ${name}`);
  if (cluster.behaviour.tinyVmdkFails && name.endsWith(".vmdk") && Number(size) <= TINY_VMDK) throw badGateway();
  const holdsName = (image: Image): boolean => [name, `uploading-${name}`, `converting-${name}`].includes(image.name);
  if (!cluster.behaviour.duplicateImageNames && [...cluster.images.values()].some(holdsName)) throw internalError();

  const uuid = randomUUID();
  const capacity = virtualSize(data);
  const image: Image = {
    uuid,
    name: `uploading-${name}`,
    capacity,
    ready: false,
    content: data.digest,
    bootable: true,
  };
  if (data.error || data.size !== Number(size)) {
    cluster.images.set(uuid, image);
    throw internalError();
  }
  return cluster.tasks.run({
    description: ["Upload Virtual Disk %@", name],
    objects: [uuid],
    createdUUID: uuid,
    begin: () => cluster.images.set(uuid, image),
    finish: () => {
      image.name = `converting-${name}`;
      cluster.timeline.after(cluster.timings.conversion, () => Object.assign(image, { name, ready: true }));
    },
  });
}

export function readyImage(cluster: Cluster, uuid: string): Image {
  const image = required(cluster.images.get(uuid));
  if (!image.ready) throw new Refusal("Virtual Disk %@ is not ready", [image.name]);
  return image;
}

/** There is no task to wait for, yet the image lingers. */
export function deleteImage(cluster: Cluster, uuid: string): Result {
  required(cluster.images.get(uuid));
  cluster.tasks.checkForClash([uuid]);
  cluster.timeline.after(cluster.timings.task, () => cluster.images.delete(uuid));
  return NO_TASK;
}

export function vmsHolding(cluster: Cluster, iso: Iso): Vm[] {
  return cluster.listedVms().filter((vm) => vm.stored.disks.some((disk) => disk.path === `scribe/${iso.uuid}`));
}

export function createIso(cluster: Cluster, { name, size = 0, readyForInsert }: NewIso): Result {
  if ([...cluster.isos.values()].some((iso) => iso.name === name)) throw internalError();
  const uuid = randomUUID();
  return cluster.tasks.run({
    description: ["Create ISO %@", name],
    objects: [uuid],
    createdUUID: uuid,
    begin: () =>
      cluster.isos.set(uuid, { uuid, name, size, readyForInsert, content: `blank:${uuid}`, bootable: false }),
    abandon: () => cluster.isos.delete(uuid),
  });
}

export function fillIso(cluster: Cluster, uuid: string, data: Received): void {
  const iso = required(cluster.isos.get(uuid));
  if (data.size > iso.size) throw internalError();
  iso.content = data.digest;
  iso.bootable = true;
}

export function patchIso(cluster: Cluster, uuid: string, patch: IsoPatch): Result {
  const iso = required(cluster.isos.get(uuid));
  return cluster.tasks.run({
    description: ["Update ISO %@", iso.name],
    objects: [uuid],
    finish: () => copyGiven(iso, patch, ["name", "readyForInsert"]),
  });
}

export function deleteIso(cluster: Cluster, uuid: string): Result {
  const iso = required(cluster.isos.get(uuid));
  if (vmsHolding(cluster, iso).length > 0) throw new Refusal("ISO %@ is in use", [iso.name]);
  return cluster.tasks.run({
    description: ["Delete ISO %@", iso.name],
    objects: [uuid],
    finish: () => cluster.isos.delete(uuid),
  });
}
