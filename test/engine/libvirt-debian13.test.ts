// A new user's first run: the README's program, on a guest that is laid out as Debian 13's cloud image is.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { repoDir } from "../../tools/paths";
import { serveFiles } from "../images/fixtures";
import { eventually, guestExec, lab, recordLifecycle, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { createStack } from "../support/stack";

/** Outside the range that the network's DHCP gives out. */
const ADDRESS = "10.213.0.5";

/** The README's program, with this lab's names and addresses in place of the example's. */
function readmeProgram(url: string, hardware: string) {
  const edits: [RegExp, string][] = [
    [/\bproxmox }/, "libvirt }"],
    [/proxmox\(.*/, "libvirt();"],
    [/https:[^"]*\.qcow2/, url],
    [/"local-lvm"/, '"default"'],
    [/cores: \d+/, hardware],
    [/memory: "\w+"/, 'memory: "1GiB"'],
    [/"vmbr0", vlan: \d+/, '"default"'],
    [/192\.0\.2\.10\b/, ADDRESS],
    [/192\.0\.2\.1\b/, "10.213.0.1"],
    [/port: 22/, 'port: 22, timeout: "8m"'], // an emulated guest on a busy machine
  ];
  let program = /```ts\n([^]*?)```/.exec(readFileSync(path.join(repoDir, "README.md"), "utf8"))![1];
  for (const [pattern, replacement] of edits) {
    assert.match(program, pattern);
    program = program.replace(pattern, replacement);
  }
  return program;
}

// The guest's boot loader is unsigned, so it also shows that Secure Boot is not enforced.
const FIRMWARES = { BIOS: "", UEFI: 'firmware: "uefi", libvirt: { machine: "q35" },' };

for (const [firmware, args] of Object.entries(FIRMWARES)) {
  test(
    `on ${firmware}, Debian 13 boots with a static address, and has a second core after one up`,
    needs("genericcloud-guest", "pulumi"),
    async (t) => {
      const server = await serveFiles(t, { "debian-13.qcow2": readFileSync(lab.genericCloudImage) });
      const program = (cores: number) => readmeProgram(server.url("debian-13.qcow2"), `${args} cores: ${cores}`);
      const env = { SSH_PUBLIC_KEY: lab.guestKey.publicKey, LIBVIRT_DEFAULT_URI: undefined };
      const stack = await createStack(t, { program: program(1), typescript: true, env });
      // sshd listens a little before it lets users in.
      const inGuest = (command: string) => eventually(() => guestExec(ADDRESS, command, "ops"));

      await stack.up({ preview: true });
      assert.equal((await stack.outputs()).address, ADDRESS);
      assert.equal(
        await inGuest("cloud-init status --wait; true").then((text) => /status: (.*)/.exec(text)?.[1]),
        "done",
      );
      assert.equal(await inGuest("test -d /sys/firmware/efi && echo UEFI || echo BIOS"), firmware);
      assert.match(await inGuest("ip route show default"), /^default via 10\.213\.0\.1 .*proto static/);
      assert.equal(await inGuest("nproc"), "1");

      const lifecycle = recordLifecycle("web");
      stack.write(program(2));
      await stack.up();
      assert.equal(await inGuest("nproc"), "2");
      assert.deepEqual(lifecycle.events(), ["shutdown", "started"]);
      assert.deepEqual((await stack.preview()).changes, []);

      await stack.destroy();
      assert.equal(await virsh("list", "--all"), "");
    },
  );
}
