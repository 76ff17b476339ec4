// Saves what a release left on a hypervisor, and puts it on a new one, without going through a driver.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { systemClock } from "../../provider/time";
import { lab, virsh } from "../lab/libvirt";
import { hypercoreSite } from "../sites/hypercore";
import { libvirtSite } from "../sites/libvirt";
import { proxmoxSite } from "../sites/proxmox";
import type { Site } from "../sites/site";

export interface Keeper {
  site: Site;
  /** The address and the login, so that neither is in the state. */
  env: NodeJS.ProcessEnv;
  /** How many VMs, volumes and tokens there are. */
  count: () => Promise<number>;
  save: () => Promise<object>;
  restore: (saved: any) => Promise<void>;
}

const total = async (site: Site) => Object.values(await site.inventory()).reduce((sum, each) => sum + each);

async function proxmox(): Promise<Keeper> {
  const site = await proxmoxSite("9.2", { template: false });
  const { sim } = site;
  return {
    site,
    env: { PROXMOX_VE_ENDPOINT: sim.url, PROXMOX_VE_USERNAME: sim.username, PROXMOX_VE_PASSWORD: sim.password },
    count: () => total(site),
    save: async () => ({
      vms: sim.vms().map(({ vmid, config, power }) => ({ vmid, config, running: power === "running" })),
      volumes: sim.volumes(),
      tokens: sim.tokens(),
      acl: sim.acl(),
    }),
    async restore({ vms, volumes, tokens, acl }) {
      const noDefaults = { agent: null, ostype: null, net0: null, scsi0: null, ide2: null };
      for (const volume of volumes) sim["cluster"].storeOf(sim.node, volume.volid).put(volume);
      for (const vm of vms) sim.addVm({ ...vm, name: vm.config.name, config: { ...noDefaults, ...vm.config } });
      for (const { tokenid, ...fields } of tokens) sim.addToken(tokenid, fields);
      for (const { ugid, path: where, roleid } of acl) sim.grant(ugid, where, roleid);
    },
  };
}

async function hypercore(): Promise<Keeper> {
  const site = await hypercoreSite("strict", systemClock);
  const { sim } = site;
  sim.vm(sim.template).delete();
  return {
    site,
    env: { SC_HOST: sim.url, SC_USERNAME: sim.username, SC_PASSWORD: sim.password },
    count: async () => (await total(site)) - 1,
    save: async () => ({
      cluster: sim.clusterUUID,
      vms: sim.vms().map(({ uuid, stored, state }) => ({ uuid, stored, state })),
      images: sim.images(),
      isos: [...sim["state"].isos.values()],
      users: sim.users().filter(({ username }) => username !== sim.username),
    }),
    async restore({ cluster, vms, images, isos = [], users }) {
      sim.clusterUUID = cluster;
      const all = sim["state"].vms;
      for (const { uuid, stored, state } of vms) {
        const blank = all.get(sim.addVm({ name: stored.name }).uuid)!;
        all.delete(blank.uuid);
        all.set(uuid, Object.assign(blank, { uuid, stored }));
        if (state === "RUNNING") sim.vm(uuid).start();
      }
      for (const image of images) sim["state"].images.set(image.uuid, image);
      for (const iso of isos) sim["state"].isos.set(iso.uuid, iso);
      for (const user of users) sim.addUser(user);
    },
  };
}

/** It uses the pool "default", whose path is the same in every lab. */
async function libvirt(): Promise<Keeper> {
  const pool = "/var/lib/libvirt/images";
  const listed = async (...args: string[]) => (await virsh(...args)).split("\n").filter(Boolean);
  const domains = () => listed("list", "--all", "--name");
  const secrets = async () => (await listed("secret-list")).map((row) => row.trim().split(" ")[0]);
  const define = (verb: string, xml: string) => {
    writeFileSync(path.join(lab.dir, "saved.xml"), xml);
    return virsh(`${verb} ${path.join(lab.dir, "saved.xml")}`);
  };
  return {
    site: await libvirtSite(),
    env: { LIBVIRT_DEFAULT_URI: lab.uri },
    count: async () => (await domains()).length + (await secrets()).length + readdirSync(pool).length,
    save: async () => ({
      domains: await Promise.all(
        (await domains()).map(async (name) => ({
          name,
          xml: await virsh("dumpxml", name, "--inactive"),
          autostart: (await listed("list", "--all", "--name", "--autostart")).includes(name),
        })),
      ),
      network: await virsh("net-dumpxml", "compat", "--inactive"),
      pool: await virsh("pool-dumpxml", "compat", "--inactive"),
      snapshots: [await virsh("snapshot-dumpxml", "kept", "steadyvm-1")],
      secrets: await Promise.all((await secrets()).map((uuid) => virsh("secret-dumpxml", uuid))),
      files: Object.fromEntries(readdirSync(pool).map((name) => [name, readFileSync(path.join(pool, name))])),
    }),
    async restore(saved) {
      for (const name in saved.files) writeFileSync(path.join(pool, name), saved.files[name]);
      await virsh("pool-refresh", "default");
      for (const xml of saved.secrets) await define("secret-define", xml);
      if (saved.network)
        await define("net-define", saved.network).then(() => virsh("net-autostart compat; net-start compat"));
      if (saved.pool)
        await define("pool-define", saved.pool).then(() => virsh("pool-autostart compat; pool-start compat --build"));
      for (const { name, xml, autostart } of saved.domains) {
        await define("define", xml);
        await virsh(`autostart ${name} ${autostart ? "" : "--disable"}; start ${name}`);
      }
      for (const xml of saved.snapshots ?? []) await define("snapshot-create kept --redefine --current", xml);
    },
  };
}

export const KEEPERS = { proxmox, hypercore, libvirt };
