// The lab's libvirt, read from the files that its daemon keeps. That takes no process, unlike virsh.
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import path from "node:path";
import { lab } from "../../lab/libvirt";
import { MIB } from "../../sites/site";
import { CONTENTS, type SeenDisk, type SeenVm, type Thing } from "../world";
import { bytesAt, chainOf, guestBytes, headerOf } from "./qcow2";

/** A mark is a sector at this offset, filled with one byte. */
export const MARK_AT = MIB;

const textOf = (...parts: string[]) =>
  existsSync(path.join(lab.dir, ...parts)) ? readFileSync(path.join(lab.dir, ...parts), "utf8") : "";
const xmlNamesIn = (...parts: string[]) =>
  (existsSync(path.join(lab.dir, ...parts)) ? readdirSync(path.join(lab.dir, ...parts)) : [])
    .filter((file) => file.endsWith(".xml"))
    .map((file) => file.slice(0, -4));

export const domains = () => [...new Set([...xmlNamesIn("etc/qemu"), ...xmlNamesIn("run/qemu")])];
export const definitionOf = (vm: string) => textOf("etc/qemu", `${vm}.xml`);
export const liveDefinitionOf = (vm: string) => textOf("run/qemu", `${vm}.xml`);
export const isUp = (vm: string) => existsSync(path.join(lab.dir, "run/qemu", `${vm}.xml`));
export const startsWithHost = (vm: string) => existsSync(path.join(lab.dir, "etc/qemu/autostart", `${vm}.xml`));

export function drivesIn(xml: string) {
  return [...xml.matchAll(/<disk type='file' device='(disk|cdrom)'[^]*?<\/disk>/g)].flatMap(([element, device]) => {
    const [file, alias] = [/<source file='(.*?)'/, /<alias name='(.*?)'/].map((pattern) => pattern.exec(element)?.[1]);
    return file ? [{ element, file, alias, isDisk: device === "disk" }] : [];
  });
}

export const drivesOf = (vm: string) => drivesIn(liveDefinitionOf(vm) || definitionOf(vm));
export const filesIn = (xml: string) => [...new Set(drivesIn(xml).flatMap(({ file }) => chainOf(file)))];

export function diskAt(file: string): SeenDisk {
  const start = guestBytes(file, 0);
  const begins = ({ paths }: (typeof CONTENTS)[string]) => {
    const image = guestBytes(paths[0], 0)!;
    return start?.subarray(0, image.length).equals(image);
  };
  return {
    place: file,
    size: existsSync(file) ? (headerOf(file)?.size ?? statSync(file).size) : 0,
    mark: guestBytes(file, MARK_AT)?.[0] || undefined,
    content: Object.keys(CONTENTS).find((name) => begins(CONTENTS[name])),
  };
}

function damageTo(file: string): string[] {
  const name = path.basename(file);
  if (!existsSync(file)) return [`${name} is missing`];
  if (file.endsWith(".img") && diskAt(file).mark) return [`the image ${name} holds a guest's data`];
  if (!file.endsWith(".iso")) return [];
  // An ISO says how many sectors it has.
  const [sectors, { size, blocks }] = [bytesAt(file, 0x8050, 4), statSync(file)];
  const length = sectors.length === 4 ? sectors.readUInt32LE() * 2048 : 0;
  return length > 0 && Math.min(size, blocks * 512) >= length ? [] : [`${name} is cut off`];
}

export function seeVm(vm: string): SeenVm | undefined {
  const stored = definitionOf(vm);
  if (!stored) return undefined;
  const live = liveDefinitionOf(vm);
  const [, current, most] = /<vcpu placement[^>]*?(?: current='(\d+)')?>(\d+)/.exec(live || stored)!;
  return {
    id: /<uuid>(.*)</.exec(stored)![1],
    running: live.includes("<domstatus state='running'"),
    starts: textOf("log/libvirt/qemu", `${vm}.log`).split(": starting up").length - 1,
    cores: Number(current ?? most),
    disks: drivesOf(vm).flatMap(({ file, isDisk }) => (isDisk ? [diskAt(file)] : [])),
    volumes: drivesIn(stored + live).flatMap(({ file }) => chainOf(file).filter((each) => !each.endsWith(".img"))),
    damage: filesIn(stored).flatMap(damageTo),
    undeclared: /threads='\d+'/.exec(stored)?.[0],
  };
}

/** It works for as long as it has the very same files. */
export function thingOn(needs: string[], partOf?: string): Thing {
  const identity = (file: string) => (existsSync(file) ? `#${statSync(file).ino}` : "is missing");
  return { state: needs.map((file) => `${path.basename(file)} ${identity(file)}`).join(", "), needs, partOf };
}

/** A VM's snapshots or checkpoints, oldest first, each with the definition that it saved. */
export function savedPoints(kind: "snapshot" | "checkpoint", vm: string) {
  return xmlNamesIn("lib/qemu", kind, vm)
    .sort((a, b) => Number(/\d+/.exec(a)) - Number(/\d+/.exec(b)))
    .map((name) => ({ name, xml: textOf("lib/qemu", kind, vm, `${name}.xml`) }));
}
