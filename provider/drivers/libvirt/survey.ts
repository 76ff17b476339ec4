import type { Survey } from "../contract";
import { nameOf } from "../model";
import type { Host } from "./host";
import { list } from "./observe";

/** The oldest that has every call and flag that we use. */
const OLDEST = 6_000_000;

export async function survey(host: Host): Promise<Survey> {
  const [version, { types }, pools, networks, domains, volumes] = await Promise.all([
    host.version(),
    host.guests(),
    host.storage.pools(),
    host.networks.active(),
    list(host).then(async (listed) => (await Promise.all(listed.map((vm) => vm.look()))).flatMap((vm) => vm ?? [])),
    host.storage.listAll(),
  ]);
  // Only a login that may write is told a domain's limits, which makes that a test that changes nothing.
  const readOnly = types[0] !== undefined && !(await host.limits(types[0], undefined));
  const lacks = readOnly
    ? ['this connection is read-only. Use the read-write socket, as a user in the "libvirt" group']
    : [];
  const usable = await Promise.all(pools.map(async ({ name }) => ((await host.storage.unusable(name)) ? [] : [name])));
  const storages = usable.flat();
  const toStore = [
    ...lacks,
    ...(storages.length > 0 ? [] : [`there is no active directory pool. ${await host.storage.howToGetOne()}`]),
  ];
  const attached = domains.flatMap(({ stored }) => stored.disks.map(({ volume }) => volume));
  const templates = domains.filter(({ stored }) => stored.settings.template).map(nameOf);
  return {
    version: `libvirt ${[1e6, 1e3, 1].map((unit) => Math.floor(version / unit) % 1000).join(".")}, ${types.includes("kvm") ? "with" : "without"} KVM`,
    versionProblem: version < OLDEST ? "it is older than 6.0. Upgrade libvirt" : undefined,
    lacks: { ClonedVm: toStore, DiskImport: toStore, PowerState: lacks },
    offers: {
      storages,
      networks: networks.map(({ name }) => name),
      templates: [...templates, ...volumes.filter((id) => !attached.includes(id) && !/\.(iso|ign)$/.test(id))],
    },
  };
}
