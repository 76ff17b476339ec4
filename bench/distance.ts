// Previews with no change against a hypervisor that is far away, each against the same with no latency.
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import path from "node:path";
import { tinyBios } from "../test/histories/worlds/libvirt-guest";
import { createPool, lab } from "../test/lab/libvirt";
import { IMAGE } from "../test/sites/site";
import { createStack } from "../test/support/stack";
import { command } from "../tools/command";
import { removeDomains } from "./lab";
import { type Bench, printRatio, time } from "./measure";
import { fleet, NO_CHANGE, QUICK_SET_UP, simulatedProxmox } from "./stacks";

const BIOS = "/usr/share/seabios/bios-256k.bin";
const LATENCY = 50;
const [OURS, OTHERS, OVER_SSH] = [60, 300, 100];

async function compare(bench: Bench, work: string, program: string, setLatency: (ms: number) => void): Promise<void> {
  const stack = await createStack(bench, { program });
  await stack.up(QUICK_SET_UP);
  const previewAt = (ms: number): Promise<number> => (setLatency(ms), time(() => stack.run(NO_CHANGE)));
  const { far, near } = await bench.medians(async () => ({ far: await previewAt(LATENCY), near: await previewAt(0) }));
  printRatio(`Preview of ${work}, at ${LATENCY} ms against none`, far, near, 1.25);
}

async function onProxmox(bench: Bench): Promise<void> {
  const { sim, ...place } = await simulatedProxmox(bench, { keepRequests: 0 });
  for (let index = 0; index < OTHERS; index++) sim.addVm({ name: `other${index}`, running: true });
  const setLatency = (ms: number): unknown => (sim.faults.latency = ms);
  await compare(bench, `${OURS} VMs among ${OTHERS} others`, fleet(place, OURS), setLatency);

  const powerStates = `
    const { PowerState, proxmox } = require("pulumi-steadyvm");
    const hypervisor = ${place.hypervisor};
    for (let i = 0; i < ${OURS}; i++) new PowerState("power" + i, { hypervisor, vm: "other" + i, state: "running" });`;
  await compare(bench, `${OURS} PowerStates`, powerStates, setLatency);
}

/** The lab's sshd, behind a port that holds back what goes each way by half of the latency. */
async function distantSshd(bench: Bench) {
  const link = { port: 0, latency: 0 };
  const forward = (from: Socket, to: Socket): void => {
    const later = (act: () => unknown): unknown => (link.latency ? setTimeout(act, link.latency / 2) : act());
    from.on("data", (chunk) => later(() => to.write(chunk)));
    from.on("close", () => later(() => to.destroy()));
    from.on("error", () => {});
  };
  const server = createServer({ noDelay: true }, (client) => {
    const sshd = connect({ host: lab.ssh.host, port: lab.ssh.port, noDelay: true });
    forward(client, sshd);
    forward(sshd, client);
  });
  await once(server.listen(0, lab.ssh.host), "listening");
  bench.after(() => server.close());
  return Object.assign(link, { port: (server.address() as AddressInfo).port });
}

/** A hundred emulated guests would take both cores, so these get a BIOS that only idles. */
async function overSsh(bench: Bench): Promise<void> {
  const rom = path.join(lab.dir, "bios");
  writeFileSync(rom, tinyBios());
  await command("mount", ["--bind", rom, BIOS]);
  bench.after(() => command("umount", ["--lazy", BIOS]));
  const link = await distantSshd(bench);
  const { privateKey, hostKey } = lab.ssh;
  const connection = { uri: lab.ssh.uri.replace(`:${lab.ssh.port}`, `:${link.port}`), ssh: { privateKey, hostKey } };
  const place = {
    hypervisor: `libvirt(${JSON.stringify(connection)})`,
    image: { path: IMAGE, storage: (await createPool()).name },
    vm: { libvirt: { type: "qemu" }, memory: "32MiB", nics: [{ network: lab.network }] },
  };
  await compare(bench, `${OVER_SSH} running libvirt VMs over SSH`, fleet(place, OVER_SSH), (ms) => (link.latency = ms));
  await removeDomains();
}

export async function distance(bench: Bench): Promise<void> {
  await onProxmox(bench);
  await overSsh(bench);
}
