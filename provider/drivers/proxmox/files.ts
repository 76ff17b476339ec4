import { randomUUID } from "node:crypto";
import { Readable } from "node:stream";
import type { Reporter } from "../contract";
import { route } from "./api";
import type { Cluster, StorageRow } from "./cluster";
import { storageOf } from "./config";
import { refusal } from "./failures";

// Files on a node's storages: seeds, which are "iso" content, and images on their way in, which are "import" content.

export type FileKind = "iso" | "import";

export interface Upload {
  name: string;
  length: number;
  bytes: () => Iterable<Buffer> | AsyncIterable<Buffer>;
}

export function noStorageFor(kind: FileKind, node: string): string {
  const command = `pvesm set local --content iso,import,backup,vztmpl`;
  return `needs a storage on ${node} that takes "${kind}" content, and this login sees none. Allow it on one, as with \`${command}\``;
}

/** The storages that a file may go to. A seed on a shared one doesn't tie its VM to a node. */
async function candidates(cluster: Cluster, node: string, kind: FileKind): Promise<StorageRow[]> {
  const active = (await cluster.storagesFor(node, kind)).filter((row) => row.active);
  const rank = ({ shared }: StorageRow): number => Number(Boolean(shared) !== (kind === "iso"));
  return active.sort((one, other) => rank(one) - rank(other));
}

/** Of those, the first that the login may write to, so that a grant chooses the storage. */
export async function storageForFile(cluster: Cluster, node: string, kind: FileKind): Promise<string> {
  const names = (await candidates(cluster, node, kind)).map(({ storage }) => storage);
  if (!names[0]) throw refusal(`It ${noStorageFor(kind, node)}.`);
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
    cluster.api.get<{ volid: string }[]>(route`/nodes/${node}/storage/${storage}/content`, { content: kind }),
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
