import { posix } from "node:path";
import { unescape } from "node:querystring";
import type { VmExport, VmImport } from "./bodies";
import type { Cluster } from "./cluster";
import { addPlatformCd } from "./disks";
import { failure } from "./failures";
import type { Share } from "./model";
import { settingsAt } from "./snapshots";
import type { Result } from "./tasks";
import { applyFields, bringIntoBeing, copySettings, GUEST_TOOLS_ISO, honoured, makeVm } from "./vms";

/** `scheme://[[DOMAIN;]user[:password]@]host/path`. A reserved character in the credentials must be percent-encoded. */
const URI =
  /^(?<scheme>\w+:\/\/)(?:(?:(?<domain>[^;:@/]*);)?(?<user>[^:@/]*)(?::(?<password>[^@/?#]*))?@)?(?<place>[^@]*)$/;

function noAccess(cluster: Cluster, uri: string, verb: string): Error {
  const shown = cluster.behaviour.shareErrorShowsPassword ? uri : uri.replace(/(?<=\/\/).*@/, "");
  return failure(400, `${shown} ${verb} failed no access or invalid URI `);
}

/** The share and the folder in it, if the URI's credentials open it. */
function open(cluster: Cluster, uri: string): { share: Share; folder: string } | undefined {
  const { scheme = "", domain = "", user = "", password = "", place = "" } = URI.exec(uri)?.groups ?? {};
  if (scheme !== "smb://" && !cluster.behaviour.importsOverHttp) return undefined;
  const address = `${scheme}${unescape(place)}/`;
  const share = cluster.shares.find((candidate) => address.toLowerCase().startsWith(`${candidate.uri.toLowerCase()}/`));
  if (!share) return undefined;
  const accepts = (expected: string | undefined, given: string): boolean =>
    expected === undefined || expected === unescape(given);
  if (!accepts(share.domain, domain) || !accepts(share.username, user) || !accepts(share.password, password)) {
    return undefined;
  }
  return { share, folder: address.slice(share.uri.length) };
}

/** Unless it is named, the definition is called after its folder. */
export function definitionPath(folder: string, fileName?: string): string {
  return posix.join("/", folder, fileName || `${posix.basename(folder)}.xml`).slice(1);
}

export function importVm(cluster: Cluster, { source, template }: VmImport): Result {
  const opened = open(cluster, source.pathURI);
  const exported = opened?.share.definitions.get(definitionPath(opened.folder, source.definitionFileName));
  if (!exported) throw noAccess(cluster, source.pathURI, "import");

  const settings = copySettings(cluster, exported);
  const isWindows = (template?.operatingSystem ?? settings.operatingSystem).includes("windows");
  for (const name of isWindows ? ["", GUEST_TOOLS_ISO] : [""]) {
    const existing = settings.disks.find((disk) => disk.type === "IDE_CDROM" && disk.name === name);
    const { uuid } = existing ?? addPlatformCd(cluster, settings, name);
    if (name === "" && !settings.bootDevices.includes(uuid)) settings.bootDevices.push(uuid);
  }
  return bringIntoBeing(cluster, makeVm(cluster, settings), honoured(cluster, template), {
    description: ["Import Virtual Machine %@", template?.name ?? settings.name],
    objects: [],
    duration: cluster.timings.transfer,
  });
}

export function exportVm(cluster: Cluster, uuid: string, { target, snapUUID, template = {} }: VmExport): Result {
  const vm = cluster.vm(uuid);
  const opened = target.pathURI.startsWith("smb://") ? open(cluster, target.pathURI) : undefined;
  if (!opened) throw noAccess(cluster, target.pathURI, "export");
  const settings = structuredClone(settingsAt(vm, snapUUID));
  applyFields(settings, template);
  return cluster.tasks.run({
    description: ["Export Virtual Machine %@", vm.stored.name],
    objects: [uuid],
    duration: cluster.timings.transfer,
    finish: () => opened.share.definitions.set(definitionPath(opened.folder, target.definitionFileName), settings),
  });
}
