import assert from "node:assert/strict";
import { test } from "node:test";
import { steadyvm } from "../cli/command";
import { eventually, lab } from "../lab/libvirt";
import { bootedVm } from "../libvirt/setting";
import { needs } from "../support/needs";

test("a real guest reads its marker again after a reimage and a restore", needs("libvirt"), async (t) => {
  const cloudInit = (comment: string) => ({
    userData: `#cloud-config\nssh_authorized_keys: [${lab.guestKey.publicKey}]\n# ${comment}`,
    onChange: "reimage",
  });
  const { program, inGuest, pool } = await bootedVm(t, { cloudInit: cloudInit("first"), snapshot: {} });
  await inGuest("marker write vda old");
  const volumes = await pool.volumes();
  await program.edit("web", { cloudInit: cloudInit("second") }).up();
  assert.notEqual(await inGuest("marker read vda"), "old");

  const [{ name }] = JSON.parse((await steadyvm(["snapshots", lab.uri, "--vm", "web", "--json"])).stdout);
  const { code, stderr } = await steadyvm(["restore", lab.uri, "--vm", "web", "--snapshot", name, "--yes"]);
  assert.equal(code, 0, stderr);
  await eventually(async () => assert.equal(await inGuest("marker read vda"), "old"), 120_000);
  assert.match((await program.preview()).messages, /will reimage/);

  await program.edit("web", { cloudInit: cloudInit("first") }).assertSettled();
  await program.up();
  assert.deepEqual([await inGuest("marker read vda"), await pool.volumes()], ["old", volumes]);
  await program.destroy();
  assert.deepEqual(await pool.volumes(), []);
});
