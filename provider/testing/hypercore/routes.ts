import type { IncomingHttpHeaders } from "node:http";
import type { z } from "zod";
import type { Accounts, RoleName } from "./accounts";
import { act } from "./actions";
import * as bodies from "./bodies";
import type { Cluster } from "./cluster";
import { copyDisk, createDisk, deleteDisk, patchDisk } from "./disks";
import { failure } from "./failures";
import { createIso, deleteImage, deleteIso, fillIso, patchIso, readyImage, uploadImage } from "./images";
import { createNic, deleteNic, patchNic } from "./nics";
import type { Query, Received } from "./receive";
import { exportVm, importVm } from "./shares";
import { allSnapshots, cloneDiskFromSnapshot, createSnapshot, deleteSnapshot } from "./snapshots";
import * as views from "./views";
import { cloneVm, createVm, deleteVm, patchVm } from "./vms";

export interface Call {
  cluster: Cluster;
  accounts: Accounts;
  /** The `*` in the route. */
  id: string;
  query: Query;
  headers: IncomingHttpHeaders;
  data: Received;
  json<T>(schema: z.ZodType<T>): T;
}

export interface Route {
  needs: RoleName | "a login" | "nothing";
  /** A string is sent as plain text. */
  handle(call: Call): object | string;
}

/** By method and path, such as `POST /VirDomain/*`. */
export const routes = new Map<string, Route>();

function route(needs: Route["needs"], handlers: Record<string, Route["handle"]>): void {
  for (const [key, handle] of Object.entries(handlers)) routes.set(key, { needs, handle });
}

function found(cluster: Cluster, matches: object[]): object[] {
  if (matches.length === 0 && cluster.behaviour.missingObject === "404") throw failure(404, "Not found");
  return matches;
}

/** Every GET gives a list, even by UUID. */
function readable(name: string, list: (call: Call) => views.View[]): void {
  route("Read", {
    [`GET /${name}`]: list,
    [`GET /${name}/*`]: (call) =>
      found(
        call.cluster,
        list(call).filter((view) => view.uuid === call.id),
      ),
  });
}

readable("Cluster", ({ cluster }) => [views.showCluster(cluster)]);
readable("Node", ({ cluster }) => cluster.nodes.map((node) => views.showNode(cluster, node)));
readable("Role", ({ accounts }) => accounts.roles);
readable("User", ({ accounts }) => [...accounts.users.values()].filter((user) => !user.oidc).map(views.showUser));
readable("ISO", ({ cluster }) => [...cluster.isos.values()].map((iso) => views.showIso(cluster, iso)));
readable("VirtualDisk", ({ cluster }) => [...cluster.images.values()].map(views.showImage));
readable("VirDomain", ({ cluster, id }) =>
  cluster.listedVms().flatMap((vm) => (id === "" || vm.uuid === id ? views.showVm(cluster, vm) : [])),
);
readable("VirDomainBlockDevice", ({ cluster }) => cluster.listedVms().flatMap((vm) => views.showDisks(cluster, vm)));
readable("VirDomainNetDevice", ({ cluster }) => cluster.listedVms().flatMap((vm) => views.showNics(cluster, vm)));
readable("VirDomainSnapshotSchedule", ({ cluster }) => cluster.schedules.map(views.showSchedule));
readable("VirDomainSnapshot", ({ cluster }) =>
  allSnapshots(cluster).map(({ vm, snapshot }) => views.showSnapshot(cluster, vm, snapshot)),
);

route("nothing", {
  "POST /login": (call) => call.accounts.login(call.json(bodies.login)),
});

route("a login", {
  "GET /ping": () => ({ status: "Active" }),
  "GET /TaskTag": ({ cluster }) => cluster.tasks.list(),
  "GET /TaskTag/*": ({ cluster, id }) => cluster.tasks.read(id),
  "POST /logout": ({ accounts, headers }) => {
    accounts.logout(headers);
    return "";
  },
});

route("Admin", {
  "POST /User": (call) => call.accounts.create(call.json(bodies.newUser)),
  "PATCH /User/*": (call) => call.accounts.patch(call.id, call.json(bodies.userPatch)),
  "DELETE /User/*": ({ accounts, id }) => accounts.delete(id),
});

route("VM Power Controls", {
  "POST /VirDomain/action": (call) => act(call.cluster, call.json(bodies.actions)),
});

route("VM Delete", {
  "DELETE /VirDomain/*": ({ cluster, id }) => deleteVm(cluster, id),
});

route("Backup", {
  "POST /VirDomain/*/export": (call) => exportVm(call.cluster, call.id, call.json(bodies.vmExport)),
  "POST /VirDomainSnapshot": (call) => createSnapshot(call.cluster, call.json(bodies.newSnapshot)),
  "DELETE /VirDomainSnapshot/*": ({ cluster, id }) => deleteSnapshot(cluster, id),
});

route("VM Create/Edit", {
  "POST /VirDomain": (call) => createVm(call.cluster, call.json(bodies.newVm)),
  "POST /VirDomain/import": (call) => importVm(call.cluster, call.json(bodies.vmImport)),
  "POST /VirDomain/*/clone": (call) => cloneVm(call.cluster, call.id, call.json(bodies.vmClone)),
  "PATCH /VirDomain/*": (call) => patchVm(call.cluster, call.id, call.json(bodies.vmPatch)),

  "POST /VirDomainBlockDevice": (call) => createDisk(call.cluster, call.json(bodies.newDisk)),
  "POST /VirDomainBlockDevice/*/clone": (call) =>
    cloneDiskFromSnapshot(call.cluster, call.id, call.json(bodies.diskClone)),
  "PATCH /VirDomainBlockDevice/*": (call) => patchDisk(call.cluster, call.id, call.json(bodies.diskPatch)),
  "DELETE /VirDomainBlockDevice/*": ({ cluster, id }) => deleteDisk(cluster, id),

  "POST /VirDomainNetDevice": (call) => createNic(call.cluster, call.json(bodies.nic)),
  "PATCH /VirDomainNetDevice/*": (call) => patchNic(call.cluster, call.id, call.json(bodies.nic)),
  "DELETE /VirDomainNetDevice/*": ({ cluster, id }) => deleteNic(cluster, id),

  "PUT /VirtualDisk/upload": ({ cluster, query, data }) => uploadImage(cluster, query, data),
  "POST /VirtualDisk/*/attach": (call) =>
    copyDisk(call.cluster, readyImage(call.cluster, call.id), call.json(bodies.imageAttachment)),
  "DELETE /VirtualDisk/*": ({ cluster, id }) => deleteImage(cluster, id),

  "POST /ISO": (call) => createIso(call.cluster, call.json(bodies.newIso)),
  "PATCH /ISO/*": (call) => patchIso(call.cluster, call.id, call.json(bodies.isoPatch)),
  "DELETE /ISO/*": ({ cluster, id }) => deleteIso(cluster, id),
  "PUT /ISO/*/data": ({ cluster, id, data }) => {
    fillIso(cluster, id, data);
    return "";
  },
});
