// What the user wants, the edits that they make to it, and the program that says so.
import { Handle, type Program } from "../support/program";
import { choose, CONTENTS, SIZES, type World } from "./world";

export interface ImageWish {
  content: string;
  mirror?: boolean;
  name?: string;
  moved?: boolean;
  checksum?: boolean;
}

export interface VmWish {
  /** Missing on the adopted VM. */
  image?: string;
  disks: string[];
  deleteDisks?: string[];
  movedDisk?: string;
  /** The last digits of pinned MACs. */
  nics?: number[];
  /** Each stands for a value of one of the world's extras. A later one overrules an earlier one. */
  extras?: number[];
  args: Record<string, any>;
  options: { protect?: boolean; ignoreChanges?: string[] };
}

export interface Wishes {
  images: Record<string, ImageWish>;
  vms: Record<string, VmWish>;
}

/** What Pulumi gives a provider in a preview, in place of a value that isn't known yet. */
const UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9";

const SNAPSHOTS = [{ keep: 1 }, { before: "restart", keep: 2 }, { before: "erase" }, { before: "restart", keep: 1 }];

export function firstWish(vm: string, pick: number): VmWish {
  const args = { cores: 2, memory: "128MiB" };
  if (vm === "old") return { disks: ["data", "logs"], args: { ...args, adopt: vm, onDelete: "destroy" }, options: {} };
  const onChange = choose([undefined, "rerun", "rerun", "reimage", "ignore"], pick);
  const cloudInit = onChange && { onChange, userData: "#cloud-config\n" };
  const clone = pick % 7 === 0 ? "full" : undefined;
  const disks = choose([["data"], ["data", "logs"], []], pick);
  const snapshot = pick % 11 < 4 ? choose(SNAPSHOTS, pick >> 2) : undefined;
  return { image: "base", disks, nics: [1], args: { ...args, cloudInit, clone, snapshot }, options: {} };
}

const another = <T>(among: T[], now: T, pick: number) =>
  choose(
    among.filter((each) => String(each) !== String(now)),
    pick,
  );

/** Each says what it did. It gives nothing where it doesn't apply. */
type Edit = (vm: VmWish, pick: number, image: ImageWish | undefined, world: World) => string | undefined;

const set =
  (key: string, ...values: unknown[]): Edit =>
  ({ args }, pick) =>
    `${key}: ${String((args[key] = another(values, args[key], pick)))}`;

const addExtra: Edit = (vm, pick, _image, world) => {
  (vm.extras ??= []).push(pick);
  const [path, value] = extraFor(world, pick);
  return `${path}: ${JSON.stringify(value)}`;
};

function extraFor({ extras }: World, pick: number): [path: string, value: unknown] {
  return choose(
    Object.entries(extras).flatMap(([path, values]) => values.map((value): [string, unknown] => [path, value])),
    pick,
  );
}

function withExtras(world: World, args: Record<string, any>, picks: number[] = []) {
  for (const [path, value] of picks.map((pick) => extraFor(world, pick))) {
    const keys = path.split(".");
    // The adopted VM declares no NIC.
    if (keys[0] === "nics" && !args.nics) continue;
    const parent = keys
      .slice(0, -1)
      .reduce((at, key) => (at[key] = Array.isArray(at[key]) ? [...at[key]] : { ...at[key] }), args);
    parent[keys.at(-1)!] = structuredClone(value);
  }
  return args;
}

export const EDITS: Record<string, Edit> = {
  cores: set("cores", 2, 4, 6),
  memory: set("memory", "128MiB", "192MiB"),
  tags: set("tags", "blue", "green"),
  power: (vm, pick, ...rest) =>
    vm.args.template ? undefined : set("power", "running", "stopped")(vm, vm.args.power ? pick : 1, ...rest),
  restart: set("restart", "allow", "defer", "deny"),
  template: ({ args }) => (
    Object.assign(args, { template: true, power: undefined, snapshot: undefined }),
    "template: true"
  ),
  snapshot: ({ args }, pick) =>
    args.template
      ? undefined
      : `snapshot: ${JSON.stringify((args.snapshot = choose([...SNAPSHOTS, undefined], pick)))}`,
  protect: ({ options }) => `protect: ${(options.protect = !options.protect)}`,
  ignoreChanges({ options }) {
    options.ignoreChanges = options.ignoreChanges?.length ? [] : ["source"];
    return `ignoreChanges: [${options.ignoreChanges.join()}]`;
  },
  onSourceChange: (vm, ...rest) => vm.image && set("onSourceChange", "ignore", "deny", "reimage")(vm, ...rest),
  source: (vm) => vm.image && `source: ${(vm.image = vm.image === "base" ? "other" : "base")}`,
  "new content": (vm, pick, image) =>
    image && `its image ${vm.image} holds ${(image.content = another(Object.keys(CONTENTS), image.content, pick))}`,
  "same content"(vm, pick, image) {
    if (!image) return undefined;
    const key = choose(["name", "moved", "checksum", "mirror"] as const, pick);
    if (key === "name") image.name = `${vm.image}${pick}`;
    else image[key] = !image[key];
    return `its image ${vm.image} has ${key}: ${image[key]}`;
  },
  cloudInit({ args }, pick) {
    const cloudInit = (args.cloudInit ??= { onChange: "rerun" });
    args.ignition = cloudInit.via = undefined;
    cloudInit.userData = `#cloud-config\n# edit ${pick}\n`;
    cloudInit.vendorData = pick % 5 === 0 ? "#cloud-config\n" : undefined;
    return `new user-data, with onChange: ${cloudInit.onChange}`;
  },
  "another seed"({ args }, pick) {
    const json = JSON.stringify({ ignition: { version: "3.4.0" }, passwd: { users: [{ name: `user${pick}` }] } });
    args.ignition = pick % 2 ? { json, onChange: choose(["reimage", "ignore"], pick >> 1) } : undefined;
    args.cloudInit = pick % 2 ? undefined : { via: "platform", user: `user${pick}`, onChange: "rerun" };
    return args.ignition ? `Ignition, with onChange: ${args.ignition.onChange}` : "the platform's cloud-init drive";
  },
  "secure boot": ({ args }, pick) =>
    `secureBoot: ${Object.assign(args, { firmware: "uefi", secureBoot: pick % 2 === 0 }).secureBoot}`,
  "add disk"(vm, pick) {
    const absent = (vm.image ? ["data", "logs", "scratch"] : ["scratch"]).filter((key) => !vm.disks.includes(key));
    if (absent.length === 0) return undefined;
    const key = choose(absent, pick);
    vm.disks.push(key);
    vm.deleteDisks = vm.deleteDisks?.filter((each) => each !== key);
    return `adds the disk ${key}`;
  },
  "delete disk"(vm, pick) {
    if (vm.disks.length === 0) return undefined;
    const key = choose(vm.disks, pick);
    vm.disks = vm.disks.filter((each) => each !== key);
    vm.deleteDisks = [...(vm.deleteDisks ?? []), key];
    return `deleteDisks: ${key}`;
  },
  device: addExtra,
  option: addExtra,
  "move disk": (vm, pick) => vm.disks[0] && `another storage for ${(vm.movedDisk = choose(vm.disks, pick))}`,
  nics: (vm, pick) =>
    vm.nics && `NICs with MACs ${(vm.nics = another([[1], [1, 2], [2, 1], [2]], vm.nics, pick)).join()}`,
};

/** The arguments of each VM. */
export function argumentsOf(world: World, wishes: Wishes): Record<string, Record<string, any>> {
  const { site, otherStorage } = world;
  const vms = Object.entries(wishes.vms).map(([name, { image, disks, deleteDisks, movedDisk, nics, extras, args }]) => {
    const disk = (key: string) => {
      const size = SIZES[key as keyof typeof SIZES];
      const storage = key === movedDisk ? otherStorage : undefined;
      return [key, image || key === "scratch" ? { size: `${size}GiB`, storage } : { slot: size, storage }];
    };
    const hardware = {
      disks: Object.fromEntries(disks.map(disk)),
      nics: nics?.map((digit) => ({ ...site.args.nic, mac: `52:54:00:00:0${name.length}:0${digit}` })),
    };
    const source = image && new Handle(image);
    const common = { hypervisor: site.hypervisor, ...site.args.vm };
    return [name, withExtras(world, { ...common, source, deleteDisks, ...hardware, ...structuredClone(args) }, extras)];
  });
  return Object.fromEntries(vms);
}

export function declare(program: Program, { site, otherStorage }: World, wishes: Wishes, vms: Record<string, object>) {
  program.declared.clear();
  for (const [key, { content, mirror, name, moved, checksum }] of Object.entries(wishes.images)) {
    const { paths, sha256 } = CONTENTS[content];
    program.image(key, {
      hypervisor: site.hypervisor,
      ...site.args.image,
      ...(moved && otherStorage && { storage: otherStorage }),
      name,
      path: paths[mirror ? 1 : 0],
      checksum: checksum ? `sha256:${sha256}` : undefined,
    });
  }
  for (const [name, args] of Object.entries(vms)) {
    const { options } = wishes.vms[name];
    // The engine gives a provider the old value of an input whose changes are ignored.
    const old = program.state.get(name)?.inputs;
    program.vm(
      name,
      old && options.ignoreChanges?.includes("source") ? { ...args, source: old.source } : args,
      options,
    );
  }
}

/** A copy of a VM's arguments in which one, or a part of one, isn't known yet. Most often it is one that has changed. */
export function withUnknown(args: object, last: object, pick: number): [path: string, args: object] {
  const pathsIn = (value: any, at: string[]): string[][] =>
    Object.entries(value).flatMap(([key, inner]) => {
      if (inner === undefined || (at.length === 0 && ["hypervisor", "shutdown", "libvirt"].includes(key))) return [];
      const isLeaf = typeof inner !== "object" || inner instanceof Handle;
      return [[...at, key], ...(isLeaf ? [] : pathsIn(inner, [...at, key]))];
    });
  const hide = (value: any, [key, ...rest]: string[]): any =>
    key === undefined
      ? UNKNOWN
      : Object.assign(Array.isArray(value) ? [...value] : { ...value }, { [key]: hide(value[key], rest) });
  const at = (root: object, path: string[]) => JSON.stringify(path.reduce((value: any, key) => value?.[key], root));
  const all = pathsIn(args, []);
  const changed = all.filter((path) => at(args, path) !== at(last, path));
  const path = choose(changed.length > 0 && pick % 3 > 0 ? changed : all, pick >> 2);
  return [path.join("."), hide(args, path)];
}
