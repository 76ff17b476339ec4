import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { needs } from "../support/needs";
import { tempDir } from "./fixtures";
import { assertSameBytes, contentOf, disk, readAll } from "./reading";

const MAKE = {
  "a VDI image": "convert -f raw -O vdi disk.raw image",
  "a QED image": "convert -f raw -O qed disk.raw image",
  "a qcow version 1 image": "convert -f raw -O qcow disk.raw image",
  "a VMDK descriptor": "convert -f raw -O vmdk -o subformat=monolithicFlat disk.raw image",
  "an overlay": "create -f qcow2 -b disk.raw -F raw image",
};

for (const [what, make] of Object.entries(MAKE)) {
  test(
    `the command that is advised for ${what} gives the same disk, in a file that is accepted`,
    needs("qemu-img"),
    async (t) => {
      const cwd = tempDir(t);
      const run = (command: string) => execFileSync("sh", ["-c", command], { cwd });
      writeFileSync(join(cwd, "disk.raw"), disk);
      run(`qemu-img ${make}`);
      const before = readFileSync(join(cwd, "image"));

      const message = await readAll(contentOf(t, { path: join(cwd, "image") })).then(() => "accepted", String);
      const [, advised] = /`(qemu-img .*?)`/.exec(message) ?? assert.fail(message);
      run(advised.replace("IMAGE", "image").replace("NEW_FILE", "new"));

      assertSameBytes(await readAll(contentOf(t, { path: join(cwd, "new") })), readFileSync(join(cwd, "new")));
      run("qemu-img compare disk.raw new");
      assertSameBytes(readFileSync(join(cwd, "image")), before);
    },
  );
}
