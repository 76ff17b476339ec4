import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { type ProxmoxOptions, type ProxmoxSimulator, startProxmox } from "../../provider/testing";
import { VirtualClock } from "../support/clock";
import { needs } from "../support/needs";
import { Program } from "../support/program";
import { schemaProblems } from "../support/proxmox-schema";

export const CLUSTER = { nodes: ["pve1", "pve2"] };

/** A simulator whose requests are all held to Proxmox's schema at the end of the test, and a program that talks to it. */
export async function setUp(t: TestContext, options: ProxmoxOptions & { virtual?: boolean } = {}) {
  const clock = options.virtual ? new VirtualClock() : undefined;
  const sim = await startProxmox({ ...options, clock });
  t.after(async () => {
    await sim.close();
    const { skip } = needs("shared");
    if (skip) return t.diagnostic(`SKIPPED the check of its requests against Proxmox's schema, which ${skip}`);
    assert.deepEqual([...new Set(sim.requests.flatMap((request) => schemaProblems(request, sim.version)))], []);
  });
  const endpoint = { platform: "proxmox", url: sim.url, tls: { fingerprint: sim.fingerprint } };
  const hypervisor = { ...endpoint, token: sim.addToken() };
  const root = { ...endpoint, username: sim.username, password: sim.password };
  const program = new Program({ clock });
  const declare = (args = {}, name = "web") => program.vm(name, { hypervisor, source: sim.template, ...args });
  /** Makes the VM, and gives the simulator's view of it. */
  const deploy = async (args = {}, name = "web") => {
    declare(args, name);
    await program.up();
    return sim.vm(name);
  };
  return { sim, clock, endpoint, hypervisor, root, program, declare, deploy };
}

export function onBothVersions(name: string, run: (t: TestContext, version: "8.4" | "9.2") => Promise<void>) {
  for (const version of ["8.4", "9.2"] as const) test(`${name} (${version})`, (t) => run(t, version));
}

/** The requests from now on that could change something. */
export function watchWrites(sim: ProxmoxSimulator) {
  const from = sim.requests.length;
  return () => sim.requests.slice(from).filter(({ method, path }) => method !== "GET" && !path.endsWith("/ticket"));
}

/** Volumes and files that no VM has in a drive. */
export function strays(sim: ProxmoxSimulator) {
  const attached = sim.vms().flatMap((vm) => Object.entries(vm.volumes).filter(([key]) => !key.startsWith("unused")));
  const loose = sim.volumes().filter(({ identity }) => !attached.some(([, volume]) => volume.identity === identity));
  return loose.map(({ volid }) => volid);
}

export function names(sim: ProxmoxSimulator) {
  return sim
    .vms()
    .map(({ name }) => String(name))
    .sort();
}

/** Runs the commands that a message gives, through the API calls that Proxmox's own tools make for them. */
export async function followAdvice(sim: ProxmoxSimulator, message: string) {
  const commands = [...message.matchAll(/`((?:qm|pvesm|pveum) [^`]+)`/g)].map(([, command]) => command!);
  assert.notDeepEqual(commands, [], `no command in: ${message}`);
  for (const command of commands) {
    const [head = "", ...options] = command.split(" --");
    const params = Object.fromEntries(options.map((option) => option.split(" ")));
    const [, tool, ...args] = /^(qm set|qm disk move|pvesm set|pveum user add) (\S+) ?(\S*) ?(\S*)$/.exec(head)!;
    const vm = () => `/nodes/${sim.vm(Number(args[0])).node}/qemu/${args[0]}`;
    if (tool === "qm set") await sim.api("PUT", `${vm()}/config`, params);
    else if (tool === "pvesm set") await sim.api("PUT", `/storage/${args[0]}`, params);
    else if (tool === "pveum user add") await sim.api("POST", "/access/users", { userid: args[0]!.slice(1, -1) });
    else await sim.api("POST", `${vm()}/move_disk`, { disk: args[1], storage: args[2], ...params });
  }
}
