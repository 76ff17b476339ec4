import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually, guestExec, lab } from "../lab/libvirt";
import { needs } from "../support/needs";
import { idleVm } from "./setting";

test("with its agent off, a guest brings new CPUs and memory online by our seed", needs("cloud-guest"), async (t) => {
  const args = {
    memory: "512MiB",
    maxCores: 2,
    maxMemory: "1GiB",
    disks: { boot: { size: "10GiB" } },
    cloudInit: { user: "ops", sshKeys: lab.guestKey.publicKey },
    guest: { privateKey: lab.guestKey.privateKey },
    waitFor: { cloudInit: true, timeout: "10m" },
  };
  const { program } = await idleVm(t, args, lab.cloudImage);
  await program.up();
  const inGuest = (command: string) => guestExec(program.outputs("web").ipv4, command, "ops");
  const memory = "/sys/devices/system/memory";
  await inGuest(`sudo systemctl mask --now qemu-guest-agent; echo offline | sudo tee ${memory}/auto_online_blocks`);

  await program.edit("web", { cores: 2, memory: "768MiB" }).up();
  const usage = `echo $(nproc) $(cat ${memory}/memory*/state | grep -c online)`;
  await eventually(async () => assert.equal(await inGuest(usage), "2 6"), 60_000);
});
