import { CHECKSUM_ALGORITHMS, checksumOf, type FileContent } from "../content";
import { badParameters, fail, forbidden } from "../errors";
import { needs, type Call, type Route } from "../router";
import { FLAG, oneOf, required, TEXT, type Schema } from "../schema";
import type { Store } from "../storage";
import type { Task } from "../tasks";
import { download, visit } from "../web";
import { STORAGE, storeIn } from "./storage";

const EXTENSIONS: Record<string, RegExp> = {
  iso: /.\.(iso|img)$/i,
  vztmpl: /.\.tar(\.(gz|xz|zst|bz2))?$/i,
  import: /.\.(ova|qcow2|raw|vmdk)$/,
};
const FILE: Schema = {
  content: required(oneOf("iso vztmpl import")),
  filename: required({ maxLength: 255 }),
  checksum: { requires: "checksum-algorithm" },
  "checksum-algorithm": { values: CHECKSUM_ALGORITHMS, requires: "checksum" },
};
const SOURCE: Schema = { url: required({ pattern: /^https?:\/\// }), "verify-certificates": FLAG };
const mayStore = needs("/storage/{storage}", "Datastore.AllocateTemplate");

function mayDial({ caller, node }: Call): void {
  const isAdministrator = caller.may("/", "Sys.Audit") && caller.may("/", "Sys.Modify");
  if (!isAdministrator && !caller.may(`/nodes/${node}`, "Sys.AccessNetwork")) forbidden();
}

function destination(call: Call): { store: Store; name: string; volid: string } {
  const { content = "", filename = "" } = call.params;
  const store = storeIn(call);
  if (!store.path) fail(`can't upload to storage type '${store.options.type}', not a file based storage!`);
  const lack = call.upload
    ? `does not support '${content}' content`
    : `is not configured for content-type '${content}'`;
  if (!store.content.includes(content)) fail(`storage '${store.name}' ${lack}`);
  const name = filename.replace(/^.*[/\\]/, "").replace(/[^-\w.+=]/g, "_");
  if (!EXTENSIONS[content]?.test(name))
    badParameters({ filename: content === "import" ? "invalid filename or wrong extension" : "wrong file extension" });
  return { store, name, volid: `${store.name}:${content}/${name}` };
}

function verifyChecksum(
  { params: { checksum, "checksum-algorithm": algorithm } }: Call,
  file: FileContent,
  suffix = "",
): void {
  const got = algorithm && checksumOf(file, algorithm);
  if (got !== checksum?.toLowerCase()) fail(`checksum mismatch: got '${got}' != expect '${checksum}'${suffix}`);
}

/** Anything at all passes for raw. */
function verifyFormat(path: string, volid: string, file: FileContent): void {
  const format = /:import\/.*\.(qcow2|vmdk)$/.exec(volid)?.[1];
  if (format && file.detected !== format)
    fail(`failed to verify file: qemu-img: Could not open '${path}': Image is not in ${format} format`);
}

function upload(call: Call): Task {
  const { store, volid } = destination(call);
  const file = call.upload ?? fail("missing temporary file name");
  return call.fork("imgcopy", "", async (task) => {
    verifyChecksum(call, file);
    verifyFormat(`/var/tmp/pveupload-${task.pid}`, volid, file);
    await task.sleep(call.cluster.timings.transfer);
    store.addFile(volid, file);
  });
}

function downloadUrl(call: Call): Task {
  const {
    cluster,
    params: { url = "", content, checksum, compression, "checksum-algorithm": algorithm },
  } = call;
  const { store, name, volid } = destination(call);
  const path = store.pathOf(volid);
  return call.fork("download", name, async (task) => {
    if (compression && content !== "iso") fail(`decompression not supported for ${content}`);
    task.print(`downloading ${url} to ${path}`);
    const existing = store.find(volid)?.file;
    if (existing)
      return checksum
        ? verifyChecksum(call, existing, ", aborting")
        : fail(`refusing to override existing file '${path}'`);
    const [sent, stored] = await download(cluster, url, algorithm, compression);
    await task.sleep(cluster.timings.transfer);
    verifyChecksum(call, sent);
    verifyFormat(`${path}.tmp_dwnl.${task.pid}`, volid, stored);
    store.addFile(volid, stored);
  });
}

async function urlMetadata({ cluster, params: { url = "" } }: Call): Promise<unknown> {
  const { ok, status, statusText, headers } =
    (await visit(cluster, url, "HEAD")) ?? fail("invalid server response: '500 Can't connect'");
  if (!ok) fail(`invalid server response: '${status} ${statusText}'`);
  return {
    filename:
      /filename="?([^";]+)/.exec(headers.get("content-disposition") ?? "")?.[1] ??
      new URL(url).pathname.split("/").pop(),
    mimetype: headers.get("content-type")?.split(";")[0],
    size: Number(headers.get("content-length")) || undefined,
  };
}

export const transferRoutes: Route[] = [
  { on: `POST ${STORAGE}/upload`, params: FILE, allow: mayStore, handle: upload },
  {
    on: `POST ${STORAGE}/download-url`,
    params: { ...FILE, ...SOURCE, compression: TEXT },
    allow(call) {
      mayStore(call);
      mayDial(call);
    },
    handle: downloadUrl,
  },
  { on: "GET /nodes/{node}/query-url-metadata", params: SOURCE, allow: mayDial, handle: urlMetadata },
];
