import { type Api, route } from "./api";
import type { Config } from "./config";
import { ignoring, NO_SUCH_VM } from "./failures";
import { PENDING, SNAPSHOT_CONFIG, SNAPSHOTS } from "./replies";

export interface Snapshot {
  name: string;
  config: Config;
  description?: string;
  /** In seconds. */
  snaptime?: number;
  /** Set while it is being made or deleted. */
  snapstate?: string;
}

export function describeSnapshot({ name }: Snapshot): string {
  return `the snapshot "${name}"`;
}

/** `path` is the VM's. */
export async function readSnapshots(api: Api, path: string): Promise<Snapshot[]> {
  // The list has a row for the VM as it is now.
  const rows = (await api.get(`${path}/snapshot`, SNAPSHOTS)).filter(({ name }) => name !== "current");
  const snapshots = rows.map(async (row) => {
    const config = await api
      .get(path + route`/snapshot/${row.name}/config`, SNAPSHOT_CONFIG)
      .catch(ignoring(/snapshot '.*' does not exist/));
    return config ? [{ ...row, config }] : [];
  });
  return (await Promise.all(snapshots)).flat();
}

/** Every config through which a VM can refer to a volume: the applied one, what is staged, and each snapshot's. */
export async function readHoldings(api: Api, path: string): Promise<Config[]> {
  const reading = Promise.all([api.get(`${path}/pending`, PENDING), readSnapshots(api, path)]);
  const [rows = [], snapshots = []] = (await reading.catch(ignoring(NO_SUCH_VM))) ?? [];
  return [
    Object.fromEntries(rows.map(({ key, value }) => [key, value])),
    Object.fromEntries(rows.map(({ key, pending }) => [key, pending])),
    ...snapshots.map(({ config }) => config),
  ];
}
