import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { startProxmox, type ProxmoxVm } from "../../provider/testing";
import { needs, systemPython } from "../support/needs";

for (const [version, way] of [
  ["8.4", "password"],
  ["9.2", "token"],
] as const) {
  test(
    `proxmoxer clones, configures, starts and destroys a VM on ${version} with a ${way}`,
    needs("proxmoxer"),
    async (t) => {
      const sim = await startProxmox({ version });
      t.after(() => sim.close());
      const directory = mkdtempSync(path.join(tmpdir(), "proxmoxer-"));
      t.after(() => rmSync(directory, { recursive: true }));
      const caFile = path.join(directory, "ca.pem");
      writeFileSync(caFile, sim.ca);
      let vm: ProxmoxVm | undefined;
      sim.faults.before({ method: "DELETE" }, () => (vm = sim.vm("from-python")));

      const secret =
        way === "token"
          ? { token_name: "py", token_value: sim.addToken("root@pam!py").split("=")[1] }
          : { password: sim.password };
      const args = [
        path.join(__dirname, "proxmoxer-client.py"),
        new URL(sim.url).host,
        caFile,
        JSON.stringify({ user: sim.username, ...secret }),
      ];
      // An empty environment keeps the machine's proxy and CA settings out of it.
      await promisify(execFile)(systemPython, args, { env: {} });

      const life = vm?.history.map(({ event, config }) => [event, config.cores, config.memory]);
      assert.deepEqual(life, [
        ["start", "3", "2048"],
        ["shutdown", "3", "2048"],
      ]);
      assert.deepEqual(
        sim.vms().map(({ name }) => name),
        [sim.template],
      );
      assert.ok(sim.volumes().every(({ vmid }) => vmid === sim.templateId));
    },
  );
}
