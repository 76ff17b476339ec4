import { randomUUID } from "node:crypto";
import { parseSize } from "../devices";
import { badParameters, fail } from "../errors";
import { within } from "../locks";
import { checkVolumeAccess } from "../permissions";
import { needs, type Call, type Route } from "../router";
import { FLAG, integer, LIST, oneOf, required, splitList, TEXT, VMID } from "../schema";
import type { Row } from "../status";
import { kindOf, ownerOf, splitVolid, type Store, type Volume } from "../storage";

export const STORAGE = "/nodes/{node}/storage/{storage}";
const READ = ["Datastore.Audit", "Datastore.AllocateSpace"];

export const storeIn = ({ cluster, node, params: { storage = "" } }: Call): Store => cluster.store(node, storage);

function volidIn({ params: { storage, volume = "" } }: Call): string {
  if (!volume.includes(":")) return `${storage}:${volume}`;
  const [named] = splitVolid(volume);
  return named === storage ? volume : badParameters({ volume: `storage ID mismatch (${named} != ${storage})` });
}

function status({ options, shared, content, total, used }: Store): Row {
  return {
    type: options.type,
    shared: Number(shared),
    content: content.join(","),
    active: Number(!options.disabled),
    enabled: Number(!options.disabled),
    total,
    used,
    avail: total - used,
  };
}

function describe({ volid, kind, format, size, ctime, vmid, base, file }: Volume): Row {
  if (file) return { volid, content: kind, format, size: file.size, ctime };
  return {
    volid,
    content: kind,
    format,
    size,
    ctime,
    vmid,
    used: 0,
    parent: base ? `../${splitVolid(base)[1]}` : null,
  };
}

function listContent(call: Call): Row[] {
  const {
    caller,
    params: { content, vmid },
  } = call;
  const store = storeIn(call);
  const seesAll = caller.may(`/storage/${store.name}`, "Datastore.Allocate");
  return store.volumes
    .filter(({ kind }) => store.content.includes(kind) && (!content || kind === content))
    .filter((volume) => !vmid || volume.vmid === Number(vmid))
    .filter((volume) => seesAll || !volume.vmid || caller.may(`/vms/${volume.vmid}`, "VM.Config.Disk"))
    .map(describe);
}

function allocate(call: Call): Promise<string> {
  const {
    cluster,
    vmid,
    params: { filename = "", size = "", format: asked },
  } = call;
  const store = storeIn(call);
  const extension = /\.(raw|qcow2|vmdk)$/.exec(filename)?.[1];
  const format = asked ?? extension ?? "raw";
  if (!store.supports(format)) fail(`unsupported format '${format}'`);
  if (store.path && extension !== format)
    fail(`illegal name '${filename}' - wrong extension for format ('${extension} != ${format}')`);
  const volid = `${store.name}:${store.path ? `${vmid}/` : ""}${filename}`;
  if (!store.path && ownerOf(volid) !== vmid) fail(`illegal name '${filename}' - should be 'vm-${vmid}-*'`);
  const bytes = parseSize(/\d$/.test(size) ? `${size}K` : size);
  return cluster.allocating(cluster.inline, store, () => {
    if (store.find(volid)) fail(`disk image '${store.pathOf(volid)}' already exists`);
    return store.put({
      volid,
      kind: "images",
      format,
      size: bytes,
      vmid,
      ctime: cluster.seconds(),
      identity: randomUUID(),
      content: "blank",
    }).volid;
  });
}

/** Nothing checks whether a VM still uses the volume. */
async function remove(call: Call): Promise<unknown> {
  const {
    cluster,
    caller,
    params: { delay },
  } = call;
  const [store, volid] = [storeIn(call), volidIn(call)];
  caller.need(`/storage/${store.name}`, "Datastore.Allocate");
  const owner = ownerOf(volid);
  const task = call.fork("imgdel", owner ? `${owner}@${store.name}` : store.name, (worker) => {
    if (!store.path) store.get(volid);
    store.free(volid);
    worker.print(`Removed volume '${volid}'`);
  });
  if (!delay || !(await within(cluster.sleep, Number(delay) * 1000, task.ended))) return task;
  return task.failed ? fail(task.exitstatus ?? "") : undefined;
}

export const storageRoutes: Route[] = [
  {
    on: "GET /storage",
    handle: ({ cluster, caller }) =>
      cluster.storages
        .filter(({ name }) => caller.may(`/storage/${name}`, ...READ))
        .map(({ name, type, nodes }) => {
          const store = cluster.allStores().find((candidate) => candidate.name === name);
          return {
            storage: name,
            type,
            content: store?.content.join(","),
            path: store?.path,
            shared: store?.shared ? 1 : undefined,
            nodes: nodes?.join(","),
          };
        }),
  },
  {
    on: "PUT /storage/{storage}",
    params: { content: LIST, disable: FLAG },
    allow: needs("/storage", "Datastore.Allocate"),
    handle({ cluster, params: { storage = "", content, disable } }) {
      const options =
        cluster.storages.find(({ name }) => name === storage) ?? fail(`storage '${storage}' does not exist`);
      if (disable) options.disabled = disable === "1";
      // The new list replaces the old one, even if the storage has volumes of a kind that it leaves out.
      if (content) options.content = splitList(content);
      return { storage, type: options.type };
    },
  },
  {
    on: "GET /nodes/{node}/storage",
    params: { content: LIST, enabled: FLAG, format: FLAG, storage: TEXT, target: TEXT },
    handle: ({ cluster, caller, node, params: { content, enabled, storage, target = node } }) =>
      [...cluster.node(node).stores.values()]
        .filter(
          ({ name, shared }) =>
            caller.may(`/storage/${name}`, ...READ) && name === (storage ?? name) && (shared || target === node),
        )
        .filter(({ options }) => enabled !== "1" || !options.disabled)
        .filter((store) => !content || splitList(content).some((kind) => store.content.includes(kind)))
        .map((store) => ({ storage: store.name, ...status(store), used_fraction: store.used / store.total })),
  },
  { on: `GET ${STORAGE}/status`, allow: needs("/storage/{storage}", ...READ), handle: (call) => status(storeIn(call)) },
  {
    on: `GET ${STORAGE}/content`,
    params: { content: TEXT, vmid: VMID },
    allow: needs("/storage/{storage}", ...READ),
    handle: listContent,
  },
  {
    on: `POST ${STORAGE}/content`,
    params: {
      filename: required(),
      vmid: required(VMID),
      size: required({ pattern: /^\d+[MG]?$/ }),
      format: oneOf("raw qcow2 subvol vmdk"),
    },
    allow: needs("/storage/{storage}", "Datastore.AllocateSpace"),
    handle: allocate,
  },
  {
    on: `GET ${STORAGE}/content/{volume}`,
    handle(call) {
      const [store, volid] = [storeIn(call), volidIn(call)];
      checkVolumeAccess(call, volid);
      const { format, size, file } = store.find(volid) ?? fail(`volume_size_info on '${volid}' failed - no format`);
      return {
        path: store.pathOf(volid),
        format: kindOf(volid) === "iso" ? "raw" : format,
        size,
        used: file?.size ?? 0,
      };
    },
  },
  { on: `DELETE ${STORAGE}/content/{volume}`, params: { delay: integer(1, 30) }, handle: remove },
];
