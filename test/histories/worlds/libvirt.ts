import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import {
  appendFileSync,
  copyFileSync,
  existsSync,
  readdirSync,
  realpathSync,
  rmSync,
  statfsSync,
  statSync,
  writeFileSync,
} from "node:fs";
import path from "node:path";
import { createPool, define, lab, restartDaemon, virsh } from "../../lab/libvirt";
import { libvirtSite } from "../../sites/libvirt";
import { choose, SIZES, type Thing, VMS, type World } from "../world";
import {
  definitionOf,
  domains,
  drivesIn,
  drivesOf,
  filesIn,
  isUp,
  liveDefinitionOf,
  MARK_AT,
  savedPoints,
  seeVm,
  startsWithHost,
  thingOn,
} from "./libvirt-view";
import { tinyBios } from "./libvirt-guest";
import { chainOf } from "./qcow2";

const run = (program: string, ...args: string[]) => void execFileSync(program, args, { stdio: "pipe" });
const tolerant = (commands: string[]) => commands.length > 0 && virsh(commands.join(";")).catch(() => "");
const isOverlay = (file: string) => /\.external\d+$/.test(file);
const disksIn = (xml: string) => drivesIn(xml).filter(({ isDisk }) => isDisk);
const withoutChains = (xml: string) => xml.replace(/^( *)<backingStore [^]*?^\1<\/backingStore>/gm, "");

const BIOS = "/usr/share/seabios/bios-256k.bin";
const OVMF = "/usr/share/OVMF";
let quickStarts: Promise<void> | undefined;

/** Takes out of each start, for as long as the lab lasts, the two things that cost most and that no history looks at. */
async function makeStartsQuick() {
  // UEFI's firmware is replaced too, or such a guest would never let go of a device.
  const uefi = readdirSync(OVMF).flatMap((name) => (name.includes("CODE") ? realpathSync(path.join(OVMF, name)) : []));
  for (const firmware of new Set([BIOS, ...uefi])) {
    const [rom, code] = [path.join(lab.dir, path.basename(firmware)), tinyBios()];
    writeFileSync(rom, Buffer.concat([Buffer.alloc(statSync(firmware).size - code.length), code]));
    run("mount", "--bind", rom, firmware);
  }
  // libvirt then asks QEMU for the CPU's features in two calls, and not in hundreds.
  appendFileSync(path.join(lab.dir, "etc/qemu.conf"), 'capability_filters = ["cpu-unavailable-features"]\n');
  await restartDaemon();
}

/** As people do it: with the VM off. */
async function redefine(vm: string, xml: string) {
  const wasUp = isUp(vm);
  if (wasUp) await virsh("destroy", vm);
  await define(withoutChains(xml));
  if (wasUp) await virsh("start", vm);
}

/** QEMU refuses to load a snapshot while a disk holds a checkpoint's bitmap, whoever made the VM. */
async function dropBitmaps(vm: string) {
  const checkpoints = savedPoints("checkpoint", vm);
  if (checkpoints.length > 0 && isUp(vm)) await virsh("destroy", vm);
  for (const { name, xml } of checkpoints)
    for (const { file } of disksIn(xml)) spawnSync("qemu-img", ["bitmap", "--remove", file, name]);
}

export async function libvirtWorld(): Promise<World> {
  assert.ok(process.env.STEADYVM_LAB, "Histories on libvirt run only in a lab.");
  await (quickStarts ??= makeStartsQuick());
  const [site, other] = await Promise.all([libvirtSite(), createPool()]);
  const pool = (site.args.image as { storage: string }).storage;
  const home = path.join(lab.dir, "pools", pool);
  // A file system of its own can be filled.
  run("mount", "-t", "tmpfs", "-o", "size=4g,mode=755", "tmpfs", home);

  /** The files that the neighbour made, and whether each is a thing in itself or a part of a copied VM. */
  const files = new Map<string, "thing" | "part">();
  const backups: string[] = [];
  let serial = 0;
  const copies = () => domains().filter((name) => !VMS.includes(name));
  const refresh = () => virsh(`pool-refresh ${pool}; pool-refresh ${other.name}`);
  const internal = (vm: string) => savedPoints("snapshot", vm).filter(({ name }) => /^(internal|steadyvm)/.test(name));
  const blank = (file: string, size: string) => (run("qemu-img", "create", "-f", "qcow2", file, size), file);
  const strangersDisk = async () => {
    const file = blank(path.join(home, `stranger${++serial}.qcow2`), `${SIZES.stranger}G`);
    files.set(file, "thing");
    await refresh();
    return file;
  };
  const iso = path.join(lab.dir, "tools.iso");
  const disc = Buffer.alloc(20 * 2048, 1);
  disc.writeUInt32LE(20, 0x8050);
  writeFileSync(iso, disc);
  const volumes = () => [home, other.dir].flatMap((dir) => readdirSync(dir).map((name) => path.join(dir, name)));

  return {
    site,
    otherStorage: other.name,
    mistypedNic: { libvirt: { bridge: "mistyped0" } },
    extras: {
      maxCores: [4, 8],
      memory: ["256MiB", "384MiB"],
      maxMemory: ["384MiB", "1GiB"],
      cdroms: [{}, { disc: {} }, { disc: { source: iso } }, { disc: {}, spare: { source: iso } }],
      "nics.0.libvirt": [{ reserve: "10.213.1.5" }, { reserve: "10.213.1.6" }],
      "disks.boot.serial": ["ROOT-1", "ROOT-2"],
    },

    async makeOld() {
      const disks = ["64M", `${SIZES.data}G`, `${SIZES.logs}G`].map(
        (size, slot) => `<disk type="file"><driver type="qcow2"/><target dev="vd${"abc"[slot]}"/>
          <source file="${blank(path.join(home, `old-${slot}.qcow2`), size)}"/></disk>`,
      );
      await define(`<domain type="qemu"><name>old</name><memory unit="MiB">128</memory><vcpu>2</vcpu>
        <cpu><topology sockets="1" cores="1" threads="2"/></cpu><os><type>hvm</type></os>
        <features><acpi/></features><devices>${disks.join("")}</devices></domain>`);
      await virsh(`pool-refresh ${pool}; start old`);
    },

    look() {
      const things: Record<string, Thing> = {};
      for (const [file, kind] of files) if (kind === "thing") things[path.basename(file)] = thingOn(chainOf(file));
      for (const file of volumes().filter(isOverlay))
        things[path.basename(file)] = { ...thingOn(chainOf(file)), isOverlay: true };
      for (const copy of copies()) things[`VM ${copy}`] = thingOn(filesIn(definitionOf(copy)));
      for (const vm of VMS)
        for (const { name, xml } of [...savedPoints("snapshot", vm), ...savedPoints("checkpoint", vm)]) {
          // A checkpoint is a bitmap in each disk, and has no use for a CD.
          const needs = filesIn(xml).filter((file) => !(name.startsWith("checkpoint") && file.endsWith(".iso")));
          things[`${name} of ${vm}`] = thingOn(needs, vm);
        }
      const vms = Object.fromEntries(VMS.map((vm) => [vm, seeVm(vm)]));
      return { vms, things, inventory: [...domains(), ...volumes()] };
    },

    async write(vm, marks) {
      const commands = marks.flatMap(([{ place }, mark]) => {
        const write = `write -P ${mark} ${MARK_AT} 512`;
        if (!isUp(vm)) return (run("qemu-io", "-c", write, place), []);
        const device = `${drivesOf(vm).find(({ file }) => file === place)!.alias}/virtio-backend`;
        return [write, "flush"].map((each) => `qemu-monitor-command ${vm} --hmp 'qemu-io -d ${device} "${each}"'`);
      });
      if (commands.length > 0) await virsh(commands.join(";"));
    },

    backUp: () => void backups.push(...VMS.map(definitionOf)),

    acts: {
      "takes a snapshot": (vm) => virsh("snapshot-create-as", vm, `internal${++serial}`),
      "takes an external snapshot": (vm) =>
        virsh("snapshot-create-as", vm, `external${++serial}`, "--disk-only", "--atomic"),
      "takes a checkpoint": (vm) => virsh("checkpoint-create-as", vm, `checkpoint${++serial}`),
      "reverts to a snapshot": (vm, pick) => virsh("snapshot-revert", vm, choose(internal(vm), pick).name, "--force"),
      "deletes a snapshot"(vm, pick) {
        const { name, xml } = choose(internal(vm), pick);
        // libvirtd 9.0 crashes if the running VM has lost one of the snapshot's drives.
        const targets = xml.match(/<target dev='\w+' bus/g) ?? [];
        assert.ok(!isUp(vm) || targets.every((target) => liveDefinitionOf(vm).includes(target)));
        return virsh("snapshot-delete", vm, name);
      },
      async "copies a volume"(vm, pick) {
        const { file } = choose(drivesOf(vm), pick >> 4);
        const [name, n] = [path.basename(file), ++serial];
        const names = [`${name}.2026-12-${n}`, name.replace(/\w+$/, `bak${n}.$&`), `backup${n}-${name}`, name];
        const copy = path.join(pick % 4 === 3 || pick & 4 ? other.dir : home, choose(names, pick));
        assert.ok(!existsSync(copy));
        copyFileSync(file, copy);
        files.set(copy, "thing");
        await refresh();
      },
      // As virt-clone does: the disks are copied, the CDs are shared, and the metadata comes along.
      async "copies the VM"(vm) {
        const name = `${vm}-copy${++serial}`;
        let xml = withoutChains(definitionOf(vm))
          .replace(/<name>.*/, `<name>${name}</name>`)
          .replace(/<uuid>.*|<mac .*/g, "");
        for (const [index, { file }] of disksIn(xml).entries()) {
          const copy = path.join(home, `${name}-${index}.qcow2`);
          run("qemu-img", "convert", "-U", "-O", "qcow2", file, copy);
          files.set(copy, "part");
          xml = xml.replace(`'${file}'`, `'${copy}'`);
        }
        await define(xml);
        await refresh();
      },
      async "makes an overlay on the image"(vm, pick) {
        const images = filesIn(definitionOf(vm)).filter((file) => file.endsWith(".img"));
        const overlay = path.join(pick & 1 ? other.dir : home, `overlay${++serial}.qcow2`);
        run("qemu-img", "create", "-f", "qcow2", "-F", "qcow2", "-b", choose(images, 0), overlay);
        files.set(overlay, "thing");
        if (pick & 2) await refresh();
      },
      "attaches a disk": async (vm) =>
        virsh("attach-disk", vm, await strangersDisk(), "vdj", "--subdriver=qcow2", "--persistent"),
      async "puts another disk in a slot"(vm, pick) {
        const { file } = choose(disksIn(definitionOf(vm)).slice(1), pick);
        await redefine(vm, definitionOf(vm).replace(`'${file}'`, `'${await strangersDisk()}'`));
      },
      async "swaps two disks"(vm) {
        const [, first, second] = disksIn(definitionOf(vm)).map(({ file }) => file);
        assert.ok(second);
        const swapped = (whole: string, file: string) =>
          file === first ? `'${second}'` : file === second ? `'${first}'` : whole;
        await redefine(vm, definitionOf(vm).replace(/'([^']*)'/g, swapped));
      },
      "restores an old definition"(vm, pick) {
        const { id } = seeVm(vm)!;
        const usable = backups.filter((xml) => xml.includes(`<uuid>${id}`) && filesIn(xml).every(existsSync));
        return redefine(vm, choose(usable, pick));
      },
      "stops the VM": (vm) => virsh("destroy", vm),
      "reboots the host": () =>
        tolerant([
          ...domains().flatMap((vm) => (isUp(vm) ? [`destroy ${vm}`] : [])),
          ...domains().flatMap((vm) => (startsWithHost(vm) ? [`start ${vm}`] : [])),
          `pool-refresh ${pool}; pool-refresh ${other.name}`,
        ]),
    },

    fill(free) {
      const { blocks, bfree, bsize } = statfsSync(home);
      run("mount", "-o", `remount,size=${(blocks - bfree) * bsize + free}`, home);
      return () => run("mount", "-o", "remount,size=4g", home);
    },

    follow: (command) => run("sh", "-c", command),

    async tryThings() {
      for (const copy of copies()) await virsh(`start ${copy} --paused`).then(() => virsh("destroy", copy));
      // libvirt 9 can't revert to an external snapshot, nor to an internal one past it.
      for (const vm of VMS.filter((each) => !filesIn(definitionOf(each)).some(isOverlay))) {
        await dropBitmaps(vm);
        for (const { name } of internal(vm)) await virsh("snapshot-revert", vm, name, "--force", "--running");
      }
    },

    async tidy(orphans) {
      await tolerant(copies().map((copy) => `undefine ${copy}`));
      for (const vm of VMS.filter(definitionOf)) {
        const forget = (kind: "snapshot" | "checkpoint") =>
          savedPoints(kind, vm).map(({ name }) => `${kind}-delete ${vm} ${name} --metadata`);
        await tolerant([...forget("snapshot"), ...forget("checkpoint")]);
        let xml = definitionOf(vm);
        for (const { element, file } of disksIn(xml)) {
          const own = chainOf(file).find((layer) => !isOverlay(layer))!;
          xml = files.has(own) ? xml.replace(element, "") : xml.replace(`'${file}'`, `'${own}'`);
        }
        if (xml !== definitionOf(vm) || drivesOf(vm).some(({ file }) => files.has(file) || isOverlay(file))) {
          if (isUp(vm)) await virsh("destroy", vm);
          await define(withoutChains(xml));
        }
      }
      const used = VMS.flatMap((vm) => seeVm(vm)?.volumes ?? []);
      const isSpare = (file: string) => orphans.has(file) && !used.includes(file) && !file.endsWith(".img");
      for (const file of volumes()) if (files.has(file) || isOverlay(file) || isSpare(file)) rmSync(file);
      files.clear();
      await refresh();
    },

    async close() {
      await tolerant([
        ...domains()
          .filter(isUp)
          .map((vm) => `destroy ${vm}`),
        `pool-destroy ${other.name}; pool-undefine ${other.name}`,
      ]);
      run("umount", "--lazy", home);
      rmSync(other.dir, { recursive: true });
      await site.close();
    },
  };
}
