import assert from "node:assert/strict";
import { proxmoxSite } from "../../sites/proxmox";
import { connectDirectly } from "../direct";
import { choose, marked, readMarked, type SeenVm, SIZES, type Thing, VMS, type World } from "../world";

type Config = Record<string, string | undefined>;

const drivesIn = (config: Config) =>
  Object.entries(config)
    .filter(([key, value]) => /^(scsi|virtio|sata|ide)\d+$/.test(key) && value!.includes(":"))
    .map(([slot, value]) => ({ slot, volid: value!.split(",")[0], isDisk: !value!.includes("media=cdrom") }))
    .sort((a, b) => a.slot.localeCompare(b.slot));
const disksIn = (config: Config) => drivesIn(config).filter(({ isDisk }) => isDisk);

const INSTANT = { timings: { task: 0, copy: 0, transfer: 0, start: 0, stop: 0 }, guests: { shutdownTime: 0 } };

export async function proxmoxWorld(version: "8.4" | "9.2", instant: boolean): Promise<World> {
  const site = await proxmoxSite(version, {
    ...(instant && INSTANT),
    storages: [
      { name: "local", type: "dir", content: ["iso", "import", "snippets"] },
      { name: "local-lvm", type: "lvmthin" },
      { name: "second", type: "lvmthin" },
    ],
  });
  const { sim } = site;
  // The node gets whatever a VM is made with.
  sim.addVm({ name: "donor", config: { hostpci0: "0000:02:00.0" } }).delete();
  sim.addMapping("pci", "gpu", { [sim.node]: "0000:02:00.0" });
  const disconnect = instant ? connectDirectly(sim.url, sim.server) : undefined;
  const backups: { id?: string; notes: string }[] = [];
  const [strangers, copies]: string[][] = [[], []];
  let serial = 0;

  const find = (name: string) => sim.vms().find((vm) => vm.name === name);
  const ours = () => VMS.flatMap((name) => find(name) ?? []);
  const volume = (volid: string) => sim.volumes().find((each) => each.volid === volid);
  /** Unlike its name, this survives a move to another VM or storage. */
  const identities = (config: Config) => drivesIn(config).flatMap(({ volid }) => volume(volid)?.identity ?? []);
  const call = (method: string, vm: string, path: string, params = {}) =>
    sim.api(method, `/nodes/${sim.node}/qemu/${sim.vm(vm).vmid}${path}`, params);
  const edit = (vm: string, params: object) => call("POST", vm, "/config", params);

  async function whileOff(name: string, work: () => Promise<unknown>) {
    const vm = sim.vm(name);
    const wasUp = vm.power !== "stopped";
    if (wasUp) vm.stop();
    await work().finally(() => wasUp && vm.start());
  }

  async function attachStranger(vm: string, slot: string) {
    await edit(vm, { [slot]: `${sim.storage}:${SIZES.stranger}` });
    strangers.push(sim.vm(vm).volumes[slot].identity);
  }

  function thingOn(config: Config, partOf?: string): Thing {
    // Proxmox makes its own cloud-init drive again at a start.
    const needed = drivesIn(config).filter(({ volid }) => !volid.includes("cloudinit"));
    const states = needed.map(({ slot, volid }) => `${slot} ${volume(volid)?.identity ?? "is missing"}`);
    const bases = drivesIn(config).flatMap(({ volid }) => volume(volid)?.base ?? []);
    const baseIds = sim.volumes().filter(({ volid }) => bases.includes(volid));
    return {
      state: states.join(", "),
      needs: [...identities(config), ...baseIds.map((each) => each.identity)],
      partOf,
    };
  }

  function seeVm(name: string): SeenVm | undefined {
    const vm = find(name);
    if (!vm) return undefined;
    const { config } = vm;
    const now = vm.running ?? config;
    return {
      id: String(config.smbios1),
      running: vm.power === "running",
      starts: vm.starts,
      cores: Number(now.vcpus ?? Number(now.cores ?? 1) * Number(now.sockets ?? 1)),
      disks: disksIn(config).map(({ slot, volid }) => {
        const { size = 0, content = "" } = volume(volid) ?? {};
        return { place: slot, size, ...readMarked(content) };
      }),
      volumes: [...identities(config), ...["efidisk0", "tpmstate0"].flatMap((key) => vm.volumes[key]?.identity ?? [])],
      damage: drivesIn(config).flatMap(({ volid }) => (volume(volid) ? [] : [`${volid} is missing`])),
    };
  }

  return {
    site,
    otherStorage: "second",
    extras: {
      maxCores: [4, 8],
      memory: ["1GiB", "1536MiB"],
      maxMemory: ["4GiB"],
      cdroms: [
        {},
        { disc: {} },
        { disc: { source: sim.addIso("tools.iso") } },
        { disc: { source: sim.addIso("drivers.iso") }, spare: {} },
      ],
      usb: [{}, { radio: { id: "10c4:ea60" } }],
      pci: [{}, { gpu: { mapping: "gpu" } }],
      node: [[sim.node]],
      "proxmox.protection": [true, false],
      "proxmox.ha": [{}, { enabled: false }],
      "disks.boot.serial": ["ROOT-1", "ROOT-2"],
      "nics.0.proxmox": [{ trunks: [10, 20] }],
      "proxmox.balloon": [false, "64MiB"],
      "proxmox.scsiController": ["virtio-scsi-pci"],
      "proxmox.firewall": [
        { rules: [{ action: "ACCEPT", macro: "SSH" }, { action: "DROP" }] },
        { enabled: false, rules: [] },
      ],
    },

    makeOld() {
      const [scsi1, scsi2] = [SIZES.data, SIZES.logs].map((size) => `${sim.storage}:${size}`);
      sim.addVm({ name: "old", running: true, config: { scsi1, scsi2, cores: 2, memory: 128 } });
    },

    look() {
      const things: Record<string, Thing> = {};
      for (const [index, id] of strangers.entries()) {
        const exists = sim.volumes().some(({ identity }) => identity === id);
        things[`the neighbour's disk ${index + 1}`] = { state: exists ? "is there" : "is missing", needs: [id] };
      }
      for (const copy of copies) things[`VM ${copy}`] = thingOn(find(copy)?.config ?? {});
      for (const vm of ours())
        for (const { name, config } of vm.snapshots) things[`${name} of ${vm.name}`] = thingOn(config, vm.name);
      return {
        vms: Object.fromEntries(VMS.map((name) => [name, seeVm(name)])),
        things,
        inventory: [
          ...sim.vms().map(({ name, vmid }) => `${name} ${vmid}`),
          ...sim.volumes().map(({ volid, identity }) => `${volid} ${identity}`),
        ],
      };
    },

    write(name, marks) {
      const vm = sim.vm(name);
      for (const [{ place }, mark] of marks) vm.writeDisk(place, marked(vm.volumes[place].content, mark));
    },

    backUp: () =>
      void backups.push(...ours().map(({ config }) => ({ id: config.smbios1, notes: config.description ?? "" }))),

    acts: {
      "takes a snapshot": (vm, pick) => sim.vm(vm).takeSnapshot(`snapshot${++serial}`, { vmstate: pick % 3 === 0 }),
      "reverts to a snapshot": (vm, pick) => sim.vm(vm).rollBack(choose(sim.vm(vm).snapshots, pick).name),
      "deletes a snapshot": (vm, pick) => sim.vm(vm).deleteSnapshot(choose(sim.vm(vm).snapshots, pick).name),
      async "copies the VM"(vm) {
        const name = `${vm}-copy${++serial}`;
        await call("POST", vm, "/clone", { newid: 500 + serial, name });
        copies.push(name);
      },
      "attaches a disk": (vm) => (assert.ok(!sim.vm(vm).config.virtio9), attachStranger(vm, "virtio9")),
      "puts another disk in a slot"(vm, pick) {
        const { slot } = choose(disksIn(sim.vm(vm).config).slice(1), pick);
        return whileOff(vm, () => attachStranger(vm, slot));
      },
      "swaps two disks"(vm) {
        const { config } = sim.vm(vm);
        const [, first, second] = disksIn(config).map(({ slot }) => slot);
        assert.ok(second);
        return whileOff(vm, async () => {
          await edit(vm, { delete: `${first},${second}` });
          await edit(vm, { [first]: config[second], [second]: config[first] });
        });
      },
      "moves a disk": (vm, pick) =>
        call("POST", vm, "/move_disk", {
          disk: choose(disksIn(sim.vm(vm).config), pick).slot,
          storage: "second",
          delete: 1,
        }),
      "restores old notes"(vm, pick) {
        const own = backups.filter(({ id }) => id === sim.vm(vm).config.smbios1);
        sim.vm(vm).edit({ description: choose(own, pick).notes });
      },
      "fills the notes"(vm, pick) {
        const notes = sim.vm(vm).config.description ?? "";
        return edit(vm, { description: `${"n".repeat(8190 - (pick % 350) - notes.length)}\n${notes}` });
      },
      "turns protection on": (vm) => edit(vm, { protection: 1 }),
      "stops the VM": (vm) => sim.vm(vm).stop(),
      "reboots the host"() {
        for (const vm of sim.vms()) if (vm.power !== "stopped") vm.stop();
        for (const vm of ours()) if (vm.config.onboot === "1" && !vm.config.template) vm.start();
      },
    },

    slowDown(name, shutdownTime) {
      find(name)?.setGuest({ shutdownTime });
      return () => find(name)?.setGuest({ shutdownTime: 0 });
    },

    tryThings() {
      for (const vm of ours().filter(({ config }) => !config.template))
        for (const { name } of vm.snapshots) {
          vm.rollBack(name);
          if (vm.power === "stopped") vm.start();
        }
      for (const vm of copies.map((name) => sim.vm(name))) if (vm.power === "stopped") vm.start();
    },

    async tidy(orphans) {
      for (const copy of copies.splice(0)) sim.vm(copy).delete();
      const theirs = strangers.splice(0);
      for (const vm of ours()) {
        vm.edit({ protection: null, description: (vm.config.description ?? "").replace(/^n+\n/, "") });
        for (const { name } of vm.snapshots) vm.deleteSnapshot(name);
        for (const [slot, { identity }] of Object.entries(vm.volumes))
          if (theirs.includes(identity) || (slot.startsWith("unused") && orphans.has(identity))) {
            // It stays off, since a run that lost its login may have left settings that can't boot.
            if (vm.power !== "stopped") vm.stop();
            await call("PUT", vm.name!, "/unlink", { idlist: slot, force: 1 });
          }
      }
      for (const id of theirs) orphans.add(id);
    },

    close: () => site.close().finally(disconnect),
  };
}
