import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { connectSsh } from "../../provider/transport/ssh";
import { systemClock } from "../../provider/time";
import { digestOf, serveFiles } from "../images/fixtures";
import { createPool, guestExec, lab } from "../lab/libvirt";
import { needs } from "../support/needs";
import { createStack } from "../support/stack";

test(
  "the cluster example boots real cloud-init, and its user can log in",
  needs("cloud-guest", "pulumi"),
  async (t) => {
    const image = readFileSync(lab.cloudImage);
    const [server, pool] = await Promise.all([serveFiles(t, { "cloud.qcow2": image }), createPool()]);
    const stack = await createStack(t, {
      example: "examples/libvirt-cluster",
      env: { LIBVIRT_DEFAULT_URI: lab.uri },
      secrets: { privateKey: lab.guestKey.privateKey },
      config: {
        imageUrl: server.url("cloud.qcow2"),
        imageSha256: digestOf(image).hex,
        pool: pool.name,
        network: lab.network,
        publicKey: lab.guestKey.publicKey,
        instances: { control1: "control" },
      },
    });
    const program = readFileSync(`${stack.dir}/index.ts`, "utf8");
    stack.write(program.replace("  return { name:", "  exports.connection = vm.connection;\n$&"));
    await stack.up();

    const { inventory, connection } = await stack.outputs();
    assert.deepEqual(inventory, [
      { name: "dev-control1", address: connection.host, user: "ops", groups: ["dev", "dev_control"] },
    ]);
    const seen = await guestExec(connection.host, "echo $(hostname) $(sudo whoami) $(cat /sys/block/vda/size)", "ops");
    assert.equal(seen, `control1 root ${10 * 2 ** 21}`);

    // Exactly the values that @pulumi/command would be given.
    const login = await connectSsh(
      { ...connection, agent: false, configFile: "/dev/null", trustAnyHostKey: true },
      systemClock,
    );
    assert.equal((await login.exec("whoami", { timeout: 60_000 }).finally(() => login.close())).stdout, "ops\n");

    await stack.destroy();
    assert.deepEqual(await pool.volumes(), []);
  },
);
