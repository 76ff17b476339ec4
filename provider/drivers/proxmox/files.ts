import { randomUUID } from "node:crypto";
import { Readable } from "node:stream";
import type { Reporter } from "../contract";
import { route } from "./api";
import type { Cluster, Place } from "./cluster";
import { storageOf } from "./config";
import { ignoring, refusal } from "./failures";
import { type StorageRow, VOLUME, VOLUMES } from "./replies";

// Files on a node's storages: seeds, which are "iso" content, and images on their way in, which are "import" content.

export type FileKind = "iso" | "import";

export interface Upload {
  name: string;
  length: number;
  bytes: () => Iterable<Buffer> | AsyncIterable<Buffer>;
}

const FILE_KINDS: FileKind[] = ["iso", "import"];
const HOLDS_FILES = ["dir", "nfs", "cifs", "cephfs", "glusterfs", "btrfs"];

export async function noStorageFor(cluster: Cluster, node: string, kind: FileKind): Promise<string> {
  const problem = `needs a storage on ${node} that takes "${kind}" content, and this login sees none`;
  const storages = (await cluster.storagesOn(node).recent()).filter(({ type }) => HOLDS_FILES.includes(type));
  const chosen = storages.find(({ storage }) => storage === "local") ?? storages[0];
  if (!chosen) return `${problem}. Grant it Datastore.Audit on such a storage`;

  // The command replaces the whole list, and a VM doesn't start from a storage that has lost its kind of content.
  // Both kinds are added at once, or the commands in two messages would undo each other.
  const present = chosen.content.split(",").filter((each) => each && each !== "none");
  const content = [...new Set([...present, ...FILE_KINDS])].sort().join(",");
  return `${problem}. This adds it to what ${chosen.storage} takes now: \`pvesm set ${chosen.storage} --content ${content}\``;
}

/** The storages that a file may go to. A seed on a shared one doesn't tie its VM to a node. */
async function candidates(cluster: Cluster, node: string, kind: FileKind): Promise<StorageRow[]> {
  const active = (await cluster.storagesFor(node, kind)).filter((row) => row.active);
  const rank = ({ shared }: StorageRow): number => Number(Boolean(shared) !== (kind === "iso"));
  return active.sort((one, other) => rank(one) - rank(other));
}

/** The first candidate that the login may upload to. So an administrator can choose the storage with a grant. */
export async function storageForFile(cluster: Cluster, node: string, kind: FileKind): Promise<string> {
  const names = (await candidates(cluster, node, kind)).map(({ storage }) => storage);
  if (!names[0]) throw refusal(`It ${await noStorageFor(cluster, node, kind)}.`);
  for (const name of names) if (await cluster.may(`/storage/${name}`, "Datastore.AllocateTemplate")) return name;
  return names[0];
}

/** Overwrites a file of the same name, and gives its volume. */
export async function upload(
  { api, tasks }: Cluster,
  [node, storage]: [node: string, storage: string],
  kind: FileKind,
  { name, length, bytes }: Upload,
  reporter?: Reporter,
): Promise<string> {
  // pveproxy takes no chunked body, and wants the parts in this order.
  const boundary = randomUUID();
  const part = `--${boundary}\r\nContent-Disposition: form-data;`;
  const file = `${part} name="filename"; filename="${name}"\r\nContent-Type: application/octet-stream\r\n\r\n`;
  const head = Buffer.from(`${part} name="content"\r\n\r\n${kind}\r\n${file}`);
  const tail = Buffer.from(`\r\n--${boundary}--\r\n`);
  async function* parts(): AsyncGenerator<Buffer> {
    yield head;
    yield* bytes();
    yield tail;
  }
  const body = {
    length: head.length + length + tail.length,
    stream: (): Readable => Readable.from(parts(), { objectMode: false }),
  };
  const path = route`/nodes/${node}/storage/${storage}/upload`;
  const upid = await api.upload(path, `multipart/form-data; boundary=${boundary}`, body);
  await tasks.finish(upid, { what: "the node to store the upload", reporter });
  return `${storage}:${kind}/${name}`;
}

/** The volumes of the files whose names begin with `prefix`. */
export async function filesNamed(cluster: Cluster, node: string, kind: FileKind, prefix: string): Promise<string[]> {
  const lists = (await candidates(cluster, node, kind)).map(({ storage }) =>
    cluster.api.get(route`/nodes/${node}/storage/${storage}/content`, VOLUMES, { content: kind }),
  );
  const volumes = (await Promise.all(lists)).flat().map(({ volid }) => volid);
  return volumes.filter((volume) => volume.includes(`:${kind}/${prefix}`));
}

export async function removeFiles({ tasks }: Cluster, node: string, volumes: string[]): Promise<void> {
  for (const volume of volumes) {
    const path = route`/nodes/${node}/storage/${storageOf(volume) ?? ""}/content/${volume}`;
    await tasks.run("DELETE", path, {}, { what: `${volume} to be removed` });
  }
}

/** `undefined` if there is no such volume. */
export async function sizeOf({ api }: Cluster, node: string, volume: string): Promise<number | undefined> {
  const path = route`/nodes/${node}/storage/${storageOf(volume) ?? ""}/content/${volume}`;
  return (await api.get(path, VOLUME).catch(ignoring(/volume_size_info|not exist|no such|Failed to find/i)))?.size;
}

/** A VM's disk as its storage lists it. `undefined` if it isn't listed, or if the node has no such storage. */
export async function listedVolume(
  cluster: Cluster,
  { node, vmId }: Place,
  volume: string,
): Promise<{ ctime?: number } | undefined> {
  const storage = (await cluster.storagesOn(node).recent()).find((row) => row.storage === storageOf(volume));
  if (!storage) return undefined;
  const path = route`/nodes/${node}/storage/${storage.storage}/content`;
  const volumes = await cluster.api.get(path, VOLUMES, { content: "images", vmid: vmId });
  return volumes.find(({ volid }) => volid === volume);
}
