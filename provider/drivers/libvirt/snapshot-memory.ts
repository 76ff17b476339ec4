// A running VM's snapshot holds its memory, which QEMU often can't load again, as after a CPU was plugged in.
// A restore needs only the disks, so libvirt is told that the VM was off.
import type { SnapshotCalls } from "./rpc/snapshots";
import { type Element, ensure, parseXml, read, serialise, set } from "./xml";

const SPARE = ".spare";

const nameOf = (snapshot: Element): string => read(snapshot, "name") ?? "";

function named(snapshot: Element, name: string): Element {
  const copy = snapshot.cloneNode(true) as Element;
  set(ensure(copy, "name"), {}, name);
  return copy;
}

/**
 * libvirt lets no snapshot change its state, so it has to forget this one and be told of it again. A spare copy of
 * the description outlasts a kill in between. No disk is touched.
 */
export async function forgetMemory(calls: SnapshotCalls, uuid: string, snapshot: Element): Promise<void> {
  const name = nameOf(snapshot);
  if (read(snapshot, "state") !== "shutoff") {
    set(ensure(snapshot, "state"), {}, "shutoff");
    set(ensure(snapshot, "memory"), { snapshot: "no" });
    await calls.redefine(uuid, serialise(named(snapshot, name + SPARE)));
    await calls.delete(uuid, name, { metadataOnly: true });
  }
  await putSpareInPlace(calls, uuid, name);
}

export async function putSpareInPlace(calls: SnapshotCalls, uuid: string, name: string): Promise<void> {
  const spare = await calls.xml(uuid, name + SPARE);
  if (!spare) return;
  if (!(await calls.xml(uuid, name))) await calls.redefine(uuid, serialise(named(parseXml(spare), name)));
  await calls.delete(uuid, name + SPARE, { metadataOnly: true });
}

/** A spare counts only in the place of a snapshot that is missing. */
export function withoutSpares(snapshots: Element[]): Element[] {
  return snapshots.flatMap((snapshot) => {
    if (!nameOf(snapshot).endsWith(SPARE)) return [snapshot];
    const name = nameOf(snapshot).slice(0, -SPARE.length);
    return snapshots.some((other) => nameOf(other) === name) ? [] : [named(snapshot, name)];
  });
}
