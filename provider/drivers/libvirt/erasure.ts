import { SteadyError } from "../../errors";
import type { Reporter } from "../contract";
import { configsOf, type Disk, type Leftover, type Swap } from "../model";
import type { Host } from "./host";
import type { Domain } from "./observe";
import { Code, ignoring } from "./rpc/errors";
import { howToMerge } from "./snapshots";
import { type Pool, poolOf, volumeAt } from "./storage";
import { attachedTo, homeFor } from "./swaps";
import { historyOf, type Uses } from "./usage";
import { whyTransient } from "./validate";
import { isNamedAfter, isNamedAsSeed, isNamedForSwap, swapName } from "./volume-names";

// A volume is erased only if the VM's record or notes name it, pool and all, and a fresh look finds no other user.

export async function usersOfLeftover(
  { storage, usage }: Host,
  vm: Domain,
  leftover: Leftover,
  toErase = false,
): Promise<string[]> {
  const volumes = volumesOf(vm, leftover, await storage.pools());
  if (volumes.length === 0) return [];
  const uses = await (toErase ? usage.afresh() : usage.asListed());
  // Such a pool lists nothing, which doesn't show that the volume has gone.
  const stopped = stoppedPoolOf(volumes, await storage.pools());
  if (stopped) return [`the outage of pool ${JSON.stringify(stopped.name)}`];
  return uses.usersAfterDetaching(await existing(storage, volumes), vm.uuid);
}

export async function eraseLeftovers({ storage, usage }: Host, vm: Domain, leftovers: Leftover[]): Promise<void> {
  const pools = await storage.pools();
  const volumes = leftovers.flatMap((leftover) => volumesOf(vm, leftover, pools));
  if (volumes.length === 0) return;
  const uses = await usage.afresh();
  for (const id of await existing(storage, volumes)) if (uses.usersOf([id]).length === 0) await storage.delete(id);
}

/** What goes with a VM. */
interface Belongings {
  ours: Disk[];
  leftovers: Leftover[];
}

export async function validateDestroy(host: Host, vm: Domain, belongings: Belongings): Promise<string | undefined> {
  const transient = await whyTransient(host, vm);
  return transient ? `${transient}.` : obstacleTo(host, vm, belongings, await host.usage.afresh());
}

/** The VM's own snapshots and checkpoints go with it, so what only they need goes too. */
export async function destroy(
  host: Host,
  vm: Domain,
  { ours, leftovers }: Belongings,
  reporter: Reporter,
): Promise<void> {
  const { domains, storage, usage } = host;
  const uses = await usage.afresh();
  const obstacle = await obstacleTo(host, vm, { ours, leftovers }, uses);
  if (obstacle) throw new SteadyError("refused", obstacle);

  const pools = await storage.pools();
  const attached = attachedTo(vm, pools);
  const seeds = [...(vm.notes.made ?? []), ...configsOf(vm).map(({ seed = "" }) => volumeAt(seed, pools))];
  const detached = [...(vm.notes.unfinished ?? []), ...leftovers.flatMap((each) => volumesOf(vm, each, pools))];
  const volumes = await existing(storage, [
    ...detached.filter((id) => !attached.includes(id)),
    ...seeds.filter((id) => isNamedAsSeed(vm.stem, id)),
    ...ours.map(({ volume = "" }) => volume),
  ]);
  for (const id of volumes)
    if (uses.usersOf([id], [vm.uuid, historyOf(vm.uuid)]).length === 0) await storage.delete(id);

  for (const reservation of vm.notes.reserved ?? []) await host.reservations.remove(reservation);
  await domains.undefine(vm.uuid).catch(ignoring(Code.noDomain));
  // If someone started it meanwhile, it would keep running as a transient domain.
  await domains.destroy(vm.uuid).catch(ignoring(Code.noDomain, Code.wrongState));
  usage.changed();

  const left = (await storage.listAll()).filter((id) => isNamedAfter(vm.stem, id));
  if (left.length > 0)
    reporter.warn(`left in place, since they are in use or not known to be ours: ${left.sort().join(", ")}.`);
}

/** Everything that could stop a deletion halfway. */
async function obstacleTo(
  host: Host,
  vm: Domain,
  { ours, leftovers }: Belongings,
  uses: Uses,
): Promise<string | undefined> {
  const volumes = ours.flatMap(({ volume }) => volume ?? []);
  const covered = vm.covered.filter(({ volume }) => volumes.includes(volume));
  if (covered.length > 0) {
    const cause = "Its disks are under an external snapshot, whose files are not ours to erase";
    return `${cause}. ${await howToMerge(host, vm, covered, uses)}.`;
  }
  const users = uses.usersOf(volumes, [vm.uuid, historyOf(vm.uuid)]);
  if (users.length > 0) return `Its disks are used by ${users.slice(0, 10).join(", ")}. Delete or detach those first.`;

  const pools = await host.storage.pools();
  const homes = attachedTo(vm, pools).filter((id) => volumes.includes(id) || isNamedAsSeed(vm.stem, id));
  const stopped = stoppedPoolOf([...homes, ...leftovers.flatMap((each) => volumesOf(vm, each, pools))], pools);
  if (!stopped) return undefined;
  const advice = host.advice.start({ kind: "pool", name: stopped.name });
  return `Its pool ${JSON.stringify(stopped.name)} is not active. To start it, ${advice}.`;
}

function stoppedPoolOf(volumes: string[], pools: Pool[]): Pool | undefined {
  return pools.find(({ name, active }) => !active && volumes.map(poolOf).includes(name));
}

/** What erasing a leftover removes. */
function volumesOf(vm: Domain, leftover: Leftover, pools: Pool[]): string[] {
  if ("disk" in leftover) return leftover.disk.volume ? [leftover.disk.volume] : [];
  const { swap } = leftover;
  const previous = volumeAt(swap.previous ?? "", pools);
  // A seed that another tool made is never erased.
  const isOurs = previous !== "" && (swap.part === "boot" ? !swap.undone : isNamedAsSeed(vm.stem, previous));
  const attached = attachedTo(vm, pools);
  return [...(isOurs ? [previous] : []), ...(swap.accepted ? [] : madeFor(vm, swap))].filter(
    (id) => !attached.includes(id),
  );
}

function madeFor(vm: Domain, swap: Swap): string[] {
  if (vm.notes.made) return vm.notes.made.filter((id) => isNamedForSwap(vm.stem, swap, id));
  // Release 0.1.0 kept no list, so for a swap that it began, the place is worked out as it did.
  const extensions = swap.part === "seed" ? ["iso"] : ["qcow2", "raw"];
  return extensions.map((extension) => `${homeFor(vm, swap)}/${swapName(vm.stem, swap, extension)}`);
}

async function existing(storage: Host["storage"], ids: string[]): Promise<string[]> {
  const listed = await storage.listAll();
  return [...new Set(ids)].filter((id) => listed.includes(id));
}
