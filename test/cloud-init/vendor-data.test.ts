// `cloudInit.vendorData`, read from the CD that the VM has on the Proxmox simulator.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { tempFile } from "../images/fixtures";
import { setUp } from "../proxmox/setup";
import { needs } from "../support/needs";

const VENDOR = `#cloud-config\n# Grüße 🌍\nruncmd: ["echo ${"long ".repeat(40)}"]\n`;

test(
  "vendor-data is on the seed as typed, and after a rerun beside what keeps the host keys",
  needs("isoinfo"),
  async (t) => {
    const { sim, program, deploy } = await setUp(t, { virtual: true });
    const vm = await deploy({ cloudInit: { user: "ops", vendorData: VENDOR } });
    const onSeed = (name: string) => {
      const { file } = sim.volumes().find(({ volid }) => volid === Object.values(vm.cds)[0])!;
      const iso = tempFile(t, Buffer.from(file!.bytes!));
      return execFileSync("isoinfo", ["-i", iso, "-J", "-x", `/${name}`], { encoding: "utf8" });
    };
    assert.equal(onSeed("vendor-data"), VENDOR);
    assert.match(onSeed("user-data"), /ops/);

    const vendorData = `${VENDOR}timezone: UTC\n`;
    await program.edit("web", { cloudInit: { user: "ops", vendorData, onChange: "rerun" } }).up();
    const mime = onSeed("vendor-data");
    const [, boundary] = /^Content-Type: multipart\/mixed; boundary="(\w+)"$/m.exec(mime)!;
    const parts = mime.split(`\n--${boundary}`).slice(1, -1);
    const [theirs, ours, ...more] = parts.map((part) => Buffer.from(part.split("\n\n")[1], "base64").toString());
    assert.deepEqual([theirs, more], [vendorData, []]);
    assert.match(ours, /^#cloud-boothook\n[^]*ssh_deletekeys: false/);
  },
);
