import { randomUUID } from "node:crypto";
import { existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import path from "node:path";
import { libvirt } from "../../provider";
import { createPool, lab, recordLifecycle, virsh } from "../lab/libvirt";
import { VirtualClock } from "../support/clock";
import { startProxy } from "./libvirt-proxy";
import type { Hardware, Site } from "./site";

const matches = (xml: string, pattern: RegExp) => [...xml.matchAll(pattern)].map((match) => match[1]);
const tolerant = (...args: string[]) => virsh(...args).catch(() => "");

function snapshotsOf(name: string) {
  const folder = path.join(lab.dir, "lib/qemu/snapshot", name);
  return existsSync(folder) ? readdirSync(folder).map((file) => path.parse(file).name) : [];
}

function diskAt(file: string) {
  if (!existsSync(file)) return { id: "missing", size: 0 };
  const { ino, birthtimeMs, size } = statSync(file);
  return {
    id: `${ino} ${birthtimeMs}`,
    size: file.endsWith(".qcow2") ? Number(readFileSync(file).readBigUInt64BE(24)) : size,
  };
}

function hardwareOf(xml: string): Hardware {
  const [, current, max] = /<vcpu[^>]*?(?: current='(\d+)')?>(\d+)/.exec(xml)!;
  return {
    cores: Number(current ?? max),
    memory: Number(matches(xml, /<memory[^>]*>(\d+)/g)[0]) * 1024,
    macs: matches(xml, /<mac address='(.*?)'/g),
    disks: matches(xml, /device='disk'>[^]*?<source file='(.*?)'/g).map(diskAt),
  };
}

/** The lab's real libvirtd. Its guests never boot, so they never obey a shutdown either. One site at a time. */
export async function libvirtSite(): Promise<Site> {
  const clock = new VirtualClock(30_000);
  const socket = path.join(lab.dir, `proxy-${randomUUID().slice(0, 8)}`);
  const [pool, proxy] = await Promise.all([createPool(), startProxy(socket, clock)]);
  const lifecycles = new Map(["web", "old"].map((name) => [name, recordLifecycle(name)]));
  const domains = async () => (await virsh("list", "--all", "--name")).split("\n").filter(Boolean);
  const volume = async (name: string) => (
    await virsh("vol-create-as", pool.name, name, "1M"),
    path.join(pool.dir, name)
  );

  return {
    platform: "libvirt",
    clock,
    hypervisor: libvirt({ uri: `qemu:///system?socket=${socket}` }) as never,
    args: {
      image: { storage: pool.name },
      vm: { libvirt: { type: "qemu" }, shutdown: { timeout: "1ms" } },
      nic: { network: lab.network },
    },
    async facts(name) {
      const both = await tolerant(`dumpxml ${name}; dumpxml ${name} --inactive; domstate ${name}`);
      const [live, stored, state] = both.split("</domain>");
      if (!stored) return undefined;
      return {
        ...hardwareOf(live),
        id: matches(live, /<uuid>(.*)</g)[0],
        power: state.trim() === "running" ? "running" : state.trim() === "shut off" ? "stopped" : "other",
        stored: hardwareOf(stored),
        description: stored.includes("<description>") ? await virsh("desc", name, "--config") : "",
        snapshots: snapshotsOf(name),
        starts: lifecycles.get(name)?.starts(),
      };
    },
    inventory: async () => ({ vms: (await domains()).length, volumes: readdirSync(pool.dir).length, tokens: 0 }),
    settle: proxy.idle,
    byHand: {
      async make(name) {
        const file = path.join(lab.dir, `${name}.xml`);
        const devices = `<disk type="file"><source file="${await volume(`${name}.raw`)}"/><target dev="vda"/></disk>
          <interface type="network"><source network="${lab.network}"/><model type="virtio"/></interface>`;
        writeFileSync(
          file,
          `<domain type="qemu"><name>${name}</name><memory unit="MiB">64</memory><os><type>hvm</type></os><devices>${devices}</devices></domain>`,
        );
        await virsh(`define ${file}; start ${name}`);
      },
      attachDisk: async (name) => virsh("attach-disk", name, await volume("foreign.raw"), "vdj", "--persistent"),
      stop: (name) => tolerant("destroy", name),
      start: (name) => tolerant("start", name),
      lock: (name) => tolerant("suspend", name),
      edit: (name) => tolerant(`setvcpus ${name} 3 --config --maximum; setvcpus ${name} 3 --config`),
      delete: (name) => tolerant(`destroy ${name}; undefine ${name} --remove-all-storage --snapshots-metadata`),
    },
    calls: proxy.calls,
    strike: proxy.strike,
    beginOutage: proxy.beginOutage,
    freeze: proxy.freeze,
    async close() {
      await proxy.close();
      const state = "--managed-save --nvram --snapshots-metadata --checkpoints-metadata";
      const removals = (await domains()).map((name) => `destroy ${name}; undefine ${name} ${state};`);
      await tolerant(`${removals.join(" ")} pool-destroy ${pool.name}; pool-undefine ${pool.name}`);
      rmSync(pool.dir, { recursive: true });
      for (const name of lifecycles.keys())
        rmSync(path.join(lab.dir, "log/libvirt/qemu", `${name}.log`), { force: true });
    },
  };
}
