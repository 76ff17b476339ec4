import assert from "node:assert/strict";
import type { HypercoreVm } from "../../../provider/testing";
import { hypercoreSite } from "../../sites/hypercore";
import { GIB, MIB } from "../../sites/site";
import { connectDirectly } from "../direct";
import { choose, marked, readMarked, type SeenVm, SIZES, type Thing, VMS, type World } from "../world";

const disksOf = (vm: HypercoreVm) =>
  vm.stored.disks.filter(({ type }) => type.endsWith("_DISK")).sort((a, b) => +b.bootable - +a.bootable);

/** A restore brings a disk back as a copy, whose name has the old UUID. */
const isDisk = ({ uuid, name }: { uuid: string; name?: string }, id: string) => uuid === id || name?.endsWith(id);

const INSTANT = { timings: { task: 0, clone: 0, start: 0, stop: 0, conversion: 0, guestShutdown: 0 } };

export async function hypercoreWorld(preset: "lenient" | "strict", instant: boolean): Promise<World> {
  const site = await hypercoreSite(preset, undefined, instant ? INSTANT : {});
  const { sim } = site;
  const disconnect = instant ? connectDirectly(sim.url, sim.server) : undefined;
  const backups: { id: string; notes: string }[] = [];
  const [strangers, copies]: string[][] = [[], []];
  let serial = 0;
  sim.addIso("tools.iso");

  const find = (name: string) => sim.vms().find((vm) => vm.name === name);
  const ours = () => VMS.flatMap((name) => find(name) ?? []);
  const attachStranger = (vm: HypercoreVm, slot: number) =>
    strangers.push(vm.attachDisk({ slot, capacity: SIZES.stranger * GIB }));

  function seeVm(name: string): SeenVm | undefined {
    const vm = find(name);
    if (!vm) return undefined;
    return {
      id: vm.uuid,
      running: vm.state === "RUNNING",
      starts: vm.boots,
      cores: (vm.running ?? vm.stored).numVCPU,
      disks: disksOf(vm).map(({ uuid, capacity, content }) => ({
        place: uuid,
        size: capacity,
        ...readMarked(content),
      })),
      volumes: vm.stored.disks.map(({ path }) => path.replace("scribe/", "")),
      damage: [],
    };
  }

  return {
    site,
    extras: {
      cdroms: [{}, { disc: {} }, { disc: { source: "tools.iso" } }, { disc: {}, spare: { source: "tools.iso" } }],
    },

    makeOld() {
      const disks = [8, SIZES.data, SIZES.logs].map((size, slot) => ({ slot, capacity: size * GIB }));
      sim.addVm({ name: "old", running: true, numVCPU: 2, mem: 128 * MIB, disks });
    },

    look() {
      const things: Record<string, Thing> = {};
      const disks = sim.vms().flatMap(disksOf);
      for (const [index, id] of strangers.entries()) {
        const exists = disks.some((disk) => isDisk(disk, id));
        things[`the neighbour's disk ${index + 1}`] = { state: exists ? "is there" : "is missing", needs: [id] };
      }
      for (const copy of copies) things[`VM ${copy}`] = { state: JSON.stringify(find(copy)?.stored), needs: [] };
      // A snapshot keeps its own copy of each disk, so it needs nothing but its VM.
      for (const { name, snapshots } of ours())
        for (const { label } of snapshots.filter((each) => /^(nightly|steadyvm-\d)/.test(each.label)))
          things[`${label} of ${name}`] = { state: "is there", needs: [], partOf: name };
      return {
        vms: Object.fromEntries(VMS.map((name) => [name, seeVm(name)])),
        things,
        inventory: [...sim.vms(), ...sim.images(), ...sim.isos()].map(({ name, uuid }) => `${name} ${uuid}`),
      };
    },

    write(name, marks) {
      const vm = sim.vm(name);
      for (const [{ place }, mark] of marks) {
        const { content } = disksOf(vm).find(({ uuid }) => uuid === place)!;
        vm.editDisk(place, { content: marked(content, mark) });
      }
    },

    backUp: () => void backups.push(...ours().map(({ uuid, stored }) => ({ id: uuid, notes: stored.description }))),

    acts: {
      "takes a snapshot": (vm) => sim.vm(vm).takeSnapshot(`nightly${++serial}`),
      "deletes a snapshot"(name, pick) {
        const theirs = sim.vm(name).snapshots.filter(({ label }) => label.startsWith("nightly"));
        sim.vm(name).deleteSnapshot(choose(theirs, pick).uuid);
      },
      // HyperCore has no revert. People put a disk from the snapshot in the place of the VM's own.
      "reverts to a snapshot"(name, pick) {
        const vm = sim.vm(name);
        const saved = choose(vm.snapshots, pick).settings.disks.filter(({ type }) => type.endsWith("_DISK"));
        const { slot, type, capacity, content, bootable } = choose(saved, pick >> 4);
        const present = disksOf(vm).find((disk) => disk.slot === slot && disk.type === type);
        assert.ok(present && !strangers.some((id) => isDisk(present, id)));
        if (vm.running) vm.stop();
        const { bootDevices } = vm.stored;
        vm.removeDevice(present.uuid);
        const restored = vm.attachDisk({ slot, type, capacity, content, bootable });
        vm.edit({ bootDevices: bootDevices.map((id) => (id === present.uuid ? restored : id)) });
        vm.start();
      },
      "copies the VM"(name) {
        const vm = sim.vm(name);
        const disks = disksOf(vm).map(({ capacity, content, bootable }) => ({ capacity, content, bootable }));
        const { description, tags } = vm.stored;
        copies.push(sim.addVm({ name: `${name}-copy${++serial}`, description, tags, disks }).name);
      },
      "attaches a disk": (vm) => attachStranger(sim.vm(vm), 9),
      "puts another disk in a slot"(name, pick) {
        const { uuid, slot } = choose(disksOf(sim.vm(name)).slice(1), pick);
        sim.vm(name).removeDevice(uuid);
        attachStranger(sim.vm(name), slot);
      },
      "restores old notes"(name, pick) {
        const own = backups.filter(({ id }) => id === sim.vm(name).uuid);
        sim.vm(name).edit({ description: choose(own, pick).notes });
      },
      "stops the VM": (vm) => (assert.ok(sim.vm(vm).running), sim.vm(vm).stop()),
      "reboots the host"() {
        for (const vm of sim.vms().filter(({ running }) => running)) {
          vm.stop("forced");
          vm.start();
        }
      },
    },

    slowDown(name, shutdownTime) {
      find(name)?.setGuest({ shutdownTime });
      return () => find(name)?.setGuest({ shutdownTime: 0 });
    },

    tryThings() {
      for (const copy of copies) sim.vm(copy).start();
    },

    tidy() {
      for (const copy of copies.splice(0)) sim.vm(copy).delete();
      for (const vm of ours()) {
        for (const { uuid, label } of vm.snapshots) if (label.startsWith("nightly")) vm.deleteSnapshot(uuid);
        for (const disk of vm.stored.disks) if (strangers.some((id) => isDisk(disk, id))) vm.removeDevice(disk.uuid);
      }
      strangers.length = 0;
    },

    close: () => site.close().finally(disconnect),
  };
}
