// The real engine is ended as people and CI runners end it, while a real guest takes 20 seconds to shut down.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { libvirt } from "../../provider";
import { createPool, eventually, guestAddress, guestExec, lab, recordLifecycle, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { descendantsOf, guardiansIn, type Running } from "../support/process";
import { declaredStack } from "./declared";

const isProvider = ({ command }: { command: string }) => command.includes("resource-pulumi-nodejs");

const ENDINGS: Record<string, (running: Running, guardian: number) => Promise<unknown>> = {
  async "two Ctrl-C"(running) {
    running.interrupt();
    await setTimeout(1000);
    running.interrupt();
  },
  async "SIGTERM to every process"(running, guardian) {
    const all = descendantsOf(running.pid);
    // Only the provider is left to start it.
    process.kill(guardian, "SIGKILL");
    for (const { pid } of [...all, running]) process.kill(pid, "SIGTERM");
    await setTimeout(8000);
    assert.ok(process.kill(all.find(isProvider)!.pid, 0));
  },
  async "SIGINT, and five seconds later a kill of the whole tree"(running, guardian) {
    for (const pid of [descendantsOf(running.pid).find(isProvider)!.pid, guardian]) process.kill(pid, "SIGINT");
    await setTimeout(5000);
    assert.match(running.text(), /cancelled during a restart/);
    running.killTree();
  },
};

test(
  "a VM that is going down comes back with no further up",
  { ...needs("libvirt", "pulumi"), concurrency: true },
  async (t) => {
    const pool = await createPool();
    const cases = Object.entries(ENDINGS).map(([title, end], index) =>
      t.test(title, async (t) => {
        const name = `web${index}`;
        const stack = await declaredStack(t, libvirt({ uri: lab.uri }), {
          env: { LIBVIRT_SECRET: "only in the pipe" },
        });
        const declare = (cores: number) =>
          stack.declare({
            [`base${index}`]: { type: "DiskImport", path: lab.tinyImage, storage: pool.name },
            [name]: {
              source: `@base${index}`,
              cores,
              memory: "128MiB",
              nics: [{ network: lab.network }],
              cloudInit: { sshKeys: [lab.guestKey.publicKey] },
              libvirt: { type: "qemu" },
            },
          });
        const inGuest = (command: string) =>
          eventually(async () => guestExec(await guestAddress(name), command), 180_000);
        await declare(1).up();
        await inGuest(
          "printf '#!/bin/sh\\ntouch /asked; sleep 20; poweroff -f\\n' | tee /etc/acpi/PWRF/00000080 /sbin/shutdown",
        );
        const lifecycle = recordLifecycle(name);

        const running = declare(2).spawn();
        await inGuest("test -e /asked");
        const [guardian, ...others] = guardiansIn(stack.dir);
        assert.deepEqual(others, []);
        assert.doesNotMatch(readFileSync(`/proc/${guardian}/environ`, "utf8"), /only in the pipe/);
        await end(running, guardian);

        await eventually(
          async () => assert.match(await virsh("dominfo", name), /State: +running\nCPU\(s\): +2/),
          90_000,
        );
        await eventually(() => assert.deepEqual(guardiansIn(stack.dir), []), 30_000);
        await running.done;
        await stack.run(["cancel", "--yes"]);
        await stack.up();
        assert.equal(lifecycle.starts(), 1);
      }),
    );
    await Promise.all(cases);
  },
);
