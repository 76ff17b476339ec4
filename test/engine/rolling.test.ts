import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { libvirt } from "../../provider";
import { createPool, guestAddress, guestExec, lab, recordLifecycle } from "../lab/libvirt";
import { needs } from "../support/needs";
import { declaredStack } from "./declared";

const NAMES = ["one", "two", "three"];

test(
  "three real guests restart in turn, and a bad change touches only the first",
  needs("libvirt", "pulumi"),
  async (t) => {
    const pool = await createPool();
    const stack = await declaredStack(t, libvirt({ uri: lab.uri }));
    const log = path.join(lab.dir, "turns.log");
    // Each line is written by a hook, and holds libvirt's own count of running guests at that moment.
    const note = (word: string) =>
      `echo ${word} $STEADYVM_NAME $(virsh -q -c '${lab.uri}' list --name | grep -c .) >> ${log}`;
    const member = (cores: number, timeout: string) => ({
      source: "@base",
      cores,
      memory: "128MiB",
      nics: [{ network: lab.network }],
      cloudInit: {
        userData: `#cloud-config\nssh_authorized_keys: [${lab.guestKey.publicKey}]\n# lab:no-ssh-with-cpus=3`,
      },
      waitFor: { port: 22, timeout },
      restartGroup: { name: "web", drain: note("drain"), healthy: note("healthy") },
      libvirt: { type: "qemu" },
    });
    const declare = (cores: number, timeout = "3m") =>
      stack.declare({
        base: { type: "DiskImport", path: lab.tinyImage, storage: pool.name },
        ...Object.fromEntries(NAMES.map((name) => [name, member(cores, timeout)])),
      });
    const cpus = () => Promise.all(NAMES.map(async (name) => guestExec(await guestAddress(name), "nproc")));

    await declare(1).up();
    await declare(2).up();
    assert.deepEqual(await cpus(), ["2", "2", "2"]);
    const lines = readFileSync(log, "utf8").trim().split("\n");
    const order = lines.filter((line) => line.startsWith("drain")).map((line) => line.split(" ")[1]);
    assert.deepEqual(order.toSorted(), NAMES.toSorted());
    assert.deepEqual(
      lines,
      order.flatMap((name) => [`drain ${name} 3`, `healthy ${name} 3`]),
    );

    const lifecycles = NAMES.map(recordLifecycle);
    const { text } = await declare(3, "30s").up({ expectFailure: true });
    assert.match(text, /nothing answers on port 22.*running on its old settings/);
    assert.match(text, /held back: in restart group "web"/);
    assert.deepEqual(
      lifecycles.map((each) => each.starts()).sort((a, b) => a - b),
      [0, 0, 2],
    );
    assert.deepEqual(await cpus(), ["2", "2", "2"]);
  },
);
