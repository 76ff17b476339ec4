import { createReadStream } from "node:fs";
import { Readable } from "node:stream";
import { failedAs } from "../../errors";
import {
  type Compression,
  type Extent,
  type ImageContent,
  type ProbedImage,
  unpackVhd,
  unpackVhdx,
} from "../../images";
import { naming } from "../../images/origin";
import { progressMeter } from "../../images/progress";
import { openPublished } from "../../images/published";
import { MIB } from "../../schema/scalars";
import type { Reporter } from "../contract";
import { route } from "./api";
import type { Cluster } from "./cluster";
import { refusal } from "./failures";
import { type FileKind, storageForFile, upload } from "./files";
import { STORAGE_PATHS } from "./replies";
import { LONGEST_TASK } from "./tasks";

// Getting an image onto a node as "import" content. Proxmox goes by the file's extension and unpacks nothing: it would
// import an xz file named .raw as a disk full of xz.

const NATIVE = ["raw", "qcow2", "vmdk"];
const UNPACKERS: Record<Compression, string> = { xz: "xz", gz: "gzip", zst: "zstd", bz2: "bzip2" };
const ZEROS = Buffer.alloc(MIB);

export interface Stage {
  cluster: Cluster;
  node: string;
  storage: string;
  name: string;
  kind: FileKind;
  content: ImageContent;
  reporter: Reporter;
}

/** Gives the volume, whose name is `baseName` and an extension. */
export async function stage(
  cluster: Cluster,
  node: string,
  baseName: string,
  content: ImageContent,
  reporter: Reporter,
): Promise<string> {
  const probed = await content.probe();
  const native = NATIVE.includes(probed.format);
  const storage = await storageForFile(cluster, node, "import");
  const name = `${baseName}.${native ? probed.format : "raw"}`;
  const job: Stage = { cluster, node, storage, name, kind: "import", content, reporter };

  if (native && probed.compression && !probed.archive && cluster.connection.ssh)
    await unpackOnNode(job, probed.compression);
  else if (!(native && (await downloadOnNode(job, probed)))) await uploadFromHere(job);
  return `${storage}:import/${job.name}`;
}

export async function stageIso(job: Stage): Promise<void> {
  if (!(await downloadOnNode(job, await job.content.probe()))) await uploadFromHere(job);
}

/**
 * The node downloads a file only if it needs no unpacking and has a checksum. The checksum proves that it is the file
 * whose header we checked. A URL with a login or a signature is not sent, because the task log would show it.
 */
async function downloadOnNode(
  { cluster, node, storage, name, kind, content, reporter }: Stage,
  probed: ProbedImage,
): Promise<boolean> {
  const { origin, checksum } = content;
  if (!("url" in origin) || !checksum || probed.compression || probed.archive || probed.virtualSize === undefined)
    return false;
  const { username, password, search } = new URL(origin.url);
  if (username || password || search) return false;

  const params = {
    content: kind,
    filename: name,
    url: origin.url,
    checksum: checksum.hex,
    "checksum-algorithm": checksum.algorithm,
  };
  const path = route`/nodes/${node}/storage/${storage}/download-url`;
  try {
    await cluster.tasks.run("POST", path, params, { what: "the node's download", reporter });
    return true;
  } catch (error) {
    // The login may lack Sys.AccessNetwork, or the node a route to the Internet.
    if (failedAs(error, "denied", "refused")) return false;
    throw error;
  }
}

async function uploadFromHere({ cluster, node, storage, name, kind, content, reporter }: Stage): Promise<void> {
  const image = await content.spool();
  const unpack = image.format === "vhdx" ? unpackVhdx : image.format === "vhd" ? unpackVhd : undefined;
  const length = unpack ? image.virtualSize : image.length;
  const read = (): AsyncIterable<Buffer> =>
    unpack ? filled(unpack(image)) : createReadStream(image.path, { highWaterMark: MIB });
  const bytes = (): AsyncIterable<Buffer> => metered(read(), cluster, reporter, length);
  await upload(cluster, [node, storage], kind, { name, length, bytes }, reporter);
}

async function* filled(extents: AsyncIterable<Extent>): AsyncGenerator<Buffer> {
  for await (const extent of extents) {
    if ("data" in extent) yield extent.data;
    else for (let left = extent.hole; left > 0; left -= MIB) yield ZEROS.subarray(0, Math.min(left, MIB));
  }
}

async function* metered(
  chunks: AsyncIterable<Buffer>,
  { clock }: Cluster,
  { progress }: Reporter,
  total?: number,
): AsyncGenerator<Buffer> {
  const report = progressMeter({ clock, progress }, "uploading", total);
  let done = 0;
  for await (const chunk of chunks) {
    report((done += chunk.length));
    yield chunk;
  }
}

async function unpackOnNode(
  { cluster, node, storage, name, content, reporter }: Stage,
  compression: Compression,
): Promise<void> {
  const { api, clock, connection } = cluster;
  const host = connection.ssh?.host ?? (await cluster.members.recent()).find((member) => member.name === node)?.ip;
  const directory = (await api.get("/storage", STORAGE_PATHS)).find((row) => row.storage === storage)?.path;
  if (!host || !directory)
    throw refusal(`hypervisor.ssh: could not learn where ${node} keeps ${storage}. Set ssh.host, or leave ssh out.`);

  const { connectSsh, shellQuote } = await import("../../transport/ssh/index.js");
  const ssh = await connectSsh({ user: "root", ...connection.ssh, host }, clock);
  try {
    const { chunks, length, download } = await openPublished(content.origin, content.checksum, clock);
    const stdin = Readable.from(metered(chunks, cluster, reporter, length), { objectMode: false });
    const file = shellQuote(`${directory}/import/${name}`);
    const command = `${UNPACKERS[compression]} -dc > ${file} || { rm -f ${file}; exit 1; }`;
    const { code, stderr } = await ssh.exec(command, { stdin, timeout: LONGEST_TASK }).finally(() => download?.leave());
    if (code !== 0) throw refusal(`${node} could not unpack the image: ${stderr.trim().split("\n").at(-1)}.`);
  } catch (error) {
    throw naming(content.origin, error);
  } finally {
    ssh.close();
  }
}
