// A change to every argument. Each list is applied in order to one resource, and a refused change is taken back.
import { generateKeyPairSync } from "node:crypto";
import { IMAGE, OTHER_IMAGE, type Site } from "../sites/site";
import { Handle } from "../support/program";

export interface Case {
  /** An object as the value covers every argument that it sets. */
  path: string;
  to: unknown;
  /** Tells two cases of one argument apart. */
  note?: string;
  /** Set with it, by path. */
  also?: Record<string, unknown>;
  /** The change is undone afterwards, because it would stand in the way of later ones. */
  undo?: Record<string, unknown>;
  /** It takes a guest that lets go of a device, which those in the libvirt lab never do. */
  unplugs?: boolean;
  /** The site lacks what it takes. */
  untried?: boolean;
  /** Left out of the docs. */
  unlisted?: boolean;
}

/** Other things on the site, for an argument to change to. */
export interface Spares {
  network: string;
  storage: string;
  imageUrl: string;
  checksum: string;
  user?: string;
  role: string;
  iso: string;
  /** An address on the network of the NICs. */
  reserve?: string;
}

const change = (path: string, to: unknown, more: Partial<Case> = {}): Case => ({ path, to, ...more });
const each = (prefix: string, values: object) => Object.entries(values).map(([key, to]) => change(prefix + key, to));

const PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
const IGNITION = '{"ignition":{"version":"3.4.0"}}';
const privateKey = generateKeyPairSync("ed25519").privateKey.export({ type: "pkcs8", format: "pem" });
export const SHARE = {
  uri: "smb://files.example.com/exports",
  username: "reader",
  password: "open sesame",
  domain: "LAB",
};

function hardware({ platform, args }: Site, { network, storage, reserve = "192.0.2.9" }: Spares): Case[] {
  const here = <T>(values: Partial<Record<Site["platform"], T>>, otherwise: T) => values[platform] ?? otherwise;
  return [
    ...each("", { description: "changed", tags: ["one"], cores: 2, memory: "256MiB" }),
    change("disks.extra", { size: "1GiB" }, { note: "add" }),
    change("nics[1]", args.nic, { note: "add" }),
    change("disks.data.size", "2GiB", { note: "grow" }),
    change("disks.data.size", "1GiB", { note: "shrink" }),
    change("disks.data.source", new Handle("other")),
    ...each("disks.data.", {
      "proxmox.format": "qcow2",
      storage,
      slot: 5,
      "proxmox.cache": "writeback",
      "proxmox.discard": true,
      "proxmox.ssd": true,
      "proxmox.iothread": true,
      "proxmox.backup": false,
      "libvirt.format": "raw",
      "libvirt.cache": "writeback",
      "libvirt.discard": false,
      "hypercore.tieringPriority": 8,
      "hypercore.cache": "writeback",
    }),
    change("disks.data.serial", "DATA-1"),
    change("disks.data.device", "/dev/sdz", {
      also: { "disks.data.size": undefined, "disks.data.storage": undefined },
    }),
    change("disks.extra.bus", here({ proxmox: "virtio", hypercore: "ide" }, "scsi")),
    change("nics[1].libvirt.reserve", reserve, { undo: { "nics[1].libvirt": undefined } }),
    change("nics[1].slot", 2, { unplugs: true }),
    change("nics[1]", undefined, { note: "remove", unplugs: true }),
    ...each("nics[0].", {
      network,
      vlan: 7,
      mac: "52:54:00:00:00:07",
      "proxmox.firewall": true,
      "proxmox.queues": 2,
      "proxmox.trunks": [10, "20-29"],
      "hypercore.connected": false,
    }),
    change("nics[0].model", "e1000", { undo: { "nics[0].model": "virtio" } }),
    change("nics[0].proxmox.mtu", 1400),
    change("nics[0].libvirt.bridge", "virbr0", { also: { "nics[0].network": undefined } }),
    change("bootOrder", ["nic0", "boot"]),
    change("firmware", "uefi"),
    change("secureBoot", true, { undo: { secureBoot: undefined } }),
    change("tpm", true, { undo: { tpm: false } }),
    ...each("proxmox.", {
      vmId: 777,
      pool: "lab",
      agent: false,
      cpuType: "host",
      sockets: 2,
      kvm: false,
      args: "-no-hpet",
      osType: "other",
      vga: "virtio",
      machine: "q35",
      startup: { order: 2, upDelay: 30, downDelay: 60 },
      scsiController: "virtio-scsi-pci",
      firewall: {
        enabled: true,
        policyIn: "REJECT",
        policyOut: "DROP",
        dhcp: false,
        ndp: false,
        macFilter: false,
        ipFilter: true,
        logIn: "info",
        logOut: "info",
        rules: [{ action: "ACCEPT", macro: "SSH" }],
      },
    }),
    change("proxmox.balloon", "128MiB", { note: "a size" }),
    change("proxmox.balloon", false, { note: "to or from false" }),
    change("proxmox.protection", true, { undo: { "proxmox.protection": false } }),
    change(
      "proxmox.ha",
      { enabled: true, nodes: ["pve1", "pve2"], maxRestart: 2, maxRelocate: 0 },
      { undo: { "proxmox.ha": { enabled: false } } },
    ),
    change("proxmox.hotplug", ["disk", "network"], { note: 'without "cpu" or "memory"' }),
    change("proxmox.hotplug", ["disk", "network", "cpu"], { note: 'with "cpu" or "memory"' }),
    change("proxmox.config.localtime", 1, { note: "most keys" }),
    change("proxmox.config.cpuunits", 200, { note: "such as cpuunits" }),
    // A host with no KVM refuses it, so the outcome is not the same everywhere.
    change("libvirt.type", "kvm", { undo: { "libvirt.type": "qemu" }, unlisted: true }),
    ...each("libvirt.", {
      machine: "pc-i440fx-6.2",
      cpuMode: "maximum",
      serialConsole: false,
      maxCores: 4,
      maxMemory: "512MiB",
      devices: "<watchdog model='i6300esb'/>",
    }),
    change("hypercore.machineType", "scale-7.2", { also: { firmware: undefined, tpm: undefined } }),
    ...each("hypercore.", {
      operatingSystem: "os_windows_server_2012",
      "affinity.backupNode": "192.0.2.1",
      "affinity.preferredNode": "",
      "affinity.strict": true,
      snapshotSchedule: "nightly",
    }),
  ];
}

/** `waitFor` is declared only while the VM is off, since a simulated guest's address must not be dialled. */
function lifecycle(power: string): Case[] {
  const login = { user: "ops", port: 2222, privateKey, passphrase: "phrase", password: "secret", agent: false };
  const trust = { hostKey: PUBLIC_KEY, jump: "bastion.invalid", configFile: "/dev/null", knownHostsFile: "/dev/null" };
  const waitFor = { ip: true, port: 22, ssh: true, cloudInit: true, command: "true", timeout: "1m" };
  const group = { name: "all", maxUnavailable: 2, drain: "true", healthy: "true", timeout: "1m" };
  return [
    change("hypervisor.onUnreachable", "skip"),
    change("shutdown", { timeout: "2ms", force: true }),
    change("guest", { ...login, ...trust }),
    change("restartGroup", group, { undo: { restartGroup: undefined } }),
    change(power, "stopped", { note: 'to "stopped"' }),
    change("waitFor", waitFor, { undo: { waitFor: undefined, guest: undefined } }),
    change(power, "running", { note: 'to "running"' }),
  ];
}

function headroom({ platform }: Site): Case[] {
  const also = platform === "libvirt" ? { "libvirt.maxCores": undefined, "libvirt.maxMemory": undefined } : {};
  return [
    change("maxCores", 6, { also }),
    change("maxMemory", "2GiB", { also: { ...also, memory: "1GiB" } }),
    change("cores", 4, { note: "a rise within maxCores" }),
    change("memory", "1536MiB", { note: "a rise within maxMemory" }),
  ];
}

function hostDevices(): Case[] {
  const gpu = { address: "01:00.0", romBar: false, pcie: false, primaryGpu: false };
  return [
    change("pci.gpu", gpu, { unlisted: true, undo: { pci: undefined } }),
    change("pci.gpu", { mapping: "missing", mdev: "half" }, { unlisted: true }),
    change("usb.radio", { id: "10c4:ea60", usb3: true }, { unlisted: true }),
    change("usb.radio", { port: "1-2" }, { unlisted: true, undo: { usb: undefined } }),
    change("usb.radio", { mapping: "missing" }, { unlisted: true }),
  ];
}

export function vmCases(site: Site, spares: Spares): Case[] {
  const seed = { user: "ops", password: "secret", sshKeys: PUBLIC_KEY, hostname: "web", dns: "192.0.2.53" };
  const rerun = (path: string, to: unknown) =>
    change(path, to, { note: 'with "rerun"', also: { "cloudInit.onChange": "rerun" } });
  const reorder = { bootOrder: ["boot", "nic0"] };
  const files = {
    userData: "#cloud-config\n",
    metaData: "a: b\n",
    networkConfig: "version: 2\n",
    vendorData: "#cloud-config\n",
  };
  return [
    change("snapshot", { before: "restart", keep: 2 }, { undo: { snapshot: undefined } }),
    change("cdroms.disc", {}, { note: "add" }),
    change("cdroms.disc.source", spares.iso),
    change("cdroms.disc", undefined, { note: "drop" }),
    // The lab has no device to spare.
    ...hostDevices().map((one) => (site.platform === "libvirt" ? { ...one, untried: true } : one)),
    ...hardware(site, spares),
    ...headroom(site),
    change("disks.extra", undefined, { note: "drop" }),
    change("deleteDisks", ["extra"], { also: { "disks.extra": undefined }, unplugs: true }),
    ...each("", { clone: "full", storage: "elsewhere", source: new Handle("other"), autostart: false, adopt: "other" }),
    change("node", "pve2"),
    change("ignition", IGNITION, { note: "with no onChange" }),
    change(
      "ignition",
      { json: IGNITION, onChange: "reimage" },
      { note: 'with "reimage"', undo: { ignition: undefined } },
    ),
    change("cloudInit", { user: "first" }, { note: "with no onChange" }),
    change("cloudInit", { user: "first", onChange: "ignore" }, { note: 'with "ignore"' }),
    change("cloudInit", { user: "second", onChange: "reimage" }, { note: 'with "reimage"' }),
    change("cloudInit", { ...files, onChange: "rerun" }, { note: 'whole files, with "rerun"' }),
    change("cloudInit", { ...seed, packages: "vim", onChange: "rerun" }, { note: 'with "rerun"' }),
    change("cloudInit", { user: "ops", via: "platform", onChange: "rerun" }, { note: 'via "platform", with "rerun"' }),
    rerun("nics[0].ipv4", { address: "192.0.2.9/24" }),
    rerun("nics[0].ipv6", "dhcp"),
    change("restart", "deny", { note: '"deny", with a change that restarts', also: reorder }),
    change("restart", "defer", {
      note: '"defer", with a change that restarts',
      also: reorder,
      undo: { restart: "allow" },
    }),
    change("onSourceChange", "ignore", { undo: { onSourceChange: undefined } }),
    change("onDelete", "keep"),
    ...lifecycle("power"),
    change("name", "old"),
    change("template", true, { also: { power: undefined, autostart: undefined } }),
  ];
}

export function imageCases(site: Site, spares: Spares): Case[] {
  const { uri, ...login } = SHARE;
  const inHardware = (values = {}) =>
    Object.fromEntries(Object.entries(values).map(([path, value]) => [`hardware.${path}`, value]));
  const onTemplate = hardware(site, spares).map(({ path, to, note, also, undo }) =>
    change(`hardware.${path}`, to, {
      note,
      also: inHardware(also),
      undo: inHardware(undo),
      unlisted: path !== "cores" && note !== "grow",
    }),
  );
  return [
    change("hypervisor.onUnreachable", "skip"),
    change("name", "renamed"),
    change("as", "iso", { unlisted: true }),
    change("path", OTHER_IMAGE, { note: "other content" }),
    change("checksum", spares.checksum, { note: "of the same file", undo: { checksum: undefined } }),
    change("url", spares.imageUrl, { also: { path: undefined }, undo: { url: undefined, path: IMAGE } }),
    change("storage", spares.storage),
    change("node", "pve2"),
    change("hardware", { disks: { data: { size: "1GiB" } }, nics: [site.args.nic] }, { unlisted: true }),
    ...onTemplate,
    ...["ipv4", "ipv6"].map((family) => change(`hardware.nics[0].${family}`, "dhcp", { unlisted: true })),
    change(
      "smb",
      { url: `${uri}/web`, definitionFile: "vm.xml", ...login },
      { also: { path: undefined, hardware: undefined } },
    ),
  ];
}

export function powerCases(): Case[] {
  return [
    change("restartOn", "new"),
    ...lifecycle("state"),
    change("vm", "web", { note: "to one that is off" }),
    change("onDelete", "stop"),
    change("vm", "old", { note: 'with onDelete: "stop"' }),
  ];
}

export function tokenCases(_site: Site, { user = "someone", role }: Spares): Case[] {
  return [
    change("hypervisor.onUnreachable", "skip"),
    ...each("", { comment: "changed", expires: "2099-01-01", privilegeSeparation: false }),
    ...each("permissions[0].", { role, path: "/storage", propagate: false }),
    ...each("", { rotateOn: 2, name: "renamed", user }),
  ];
}
