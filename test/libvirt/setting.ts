import type { TestContext } from "node:test";
import { libvirt } from "../../provider";
import { createPool, guestExec, lab, recordLifecycle, virsh } from "../lab/libvirt";
import { IMAGE } from "../sites/site";
import { Program } from "../support/program";

export const hypervisor = libvirt({ uri: lab.uri });

/** A VM whose guest never boots. It is declared, not applied, and is destroyed after the test. */
export async function idleVm(t: TestContext, args: object = {}, image = IMAGE) {
  const pool = await createPool();
  const program = new Program();
  const source = program.image("base", { hypervisor, path: image, storage: pool.name });
  const basics = {
    hypervisor,
    source,
    cores: 1,
    memory: "128MiB",
    libvirt: { type: "qemu" },
    shutdown: { timeout: "1ms" },
  };
  const web = program.vm("web", { ...basics, nics: [{ network: lab.network }], ...args });
  t.after(() => program.destroy());
  return { pool, program, source, web, basics, lifecycle: recordLifecycle("web") };
}

export const loginArgs = { guest: { user: "root", privateKey: lab.guestKey.privateKey }, waitFor: { ssh: true } };

/** The tiny guest, booted and ready. */
export async function bootedVm(t: TestContext, args: object = {}) {
  const setting = await idleVm(
    t,
    { cloudInit: { sshKeys: lab.guestKey.publicKey }, shutdown: undefined, ...loginArgs, ...args },
    lab.tinyImage,
  );
  await setting.program.up();
  const inGuest = (command: string) => guestExec(setting.program.outputs("web").ipv4, command);
  return { ...setting, inGuest, lifecycle: recordLifecycle("web") };
}

export const storedXml = (name = "web") => virsh("dumpxml", name, "--inactive", "--security-info");
export const stateOf = (name = "web") => virsh("domstate", name);

/** The commands that a message tells people to run, each once. */
export const commandsIn = (message: string) => [
  ...new Set([...message.matchAll(/run `(.*?)` on the host/g)].map(([, command]) => command)),
];
