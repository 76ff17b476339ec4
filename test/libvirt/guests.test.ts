// What only a guest that really boots can show.
import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually, lab, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { bootedVm, idleVm, stateOf } from "./setting";

test("what can change live reaches the guest with no restart", needs("libvirt"), async (t) => {
  const libvirt = { type: "qemu", maxCores: 2, maxMemory: "256MiB" };
  const { program, inGuest, lifecycle, pool } = await bootedVm(t, {
    libvirt,
    memory: "192MiB",
    disks: { data: { size: "10GiB" } },
  });
  const sees = (command: string, expected: string) =>
    eventually(async () => assert.equal(await inGuest(command), expected), 30_000);
  const applyLive = async (edit: object) =>
    assert.match((await program.edit("web", edit).up()).messages, /^will (change live|delete disk)/);
  await inGuest("marker write vdb kept");

  const disks = { data: { size: "20GiB" }, logs: { size: "8MiB", bus: "scsi" }, cache: { size: "8MiB" } };
  await applyLive({ disks, nics: [{ network: lab.network }, { network: lab.secondNetwork }], memory: "224MiB" });
  await sees(
    "echo $(cat /sys/block/vdb/size /sys/block/sda/size) $(ls /sys/class/net)",
    `${20 * 2 ** 21} 16384 eth0 eth1 lo`,
  );
  assert.equal(await inGuest("marker read vdb"), "kept");
  assert.match(await virsh("dommemstat", "web"), /actual 229376/);

  await applyLive({ disks: { data: disks.data }, deleteDisks: ["logs", "cache"], nics: [{ network: lab.network }] });
  await sees("echo $(ls /sys/block | grep d) $(ls /sys/class/net)", "vda vdb eth0 lo");
  assert.deepEqual(
    (await pool.volumes()).filter((name) => /logs|cache/.test(name)),
    [],
  );

  await applyLive({ cores: 2 });
  assert.equal(await inGuest("nproc"), "2");
  assert.deepEqual(lifecycle.events(), []);
  await program.assertSettled();

  await program.edit("web", { power: "stopped" }).up();
  assert.equal(await stateOf(), "shut off");
  assert.deepEqual(lifecycle.events(), ["shutdown"]);
});

test(
  "a reimage keeps data and identity, and a guest that isn't ready gets its old disk back",
  needs("libvirt"),
  async (t) => {
    const cloudInit = (comment: string) => ({
      userData: `#cloud-config\nssh_authorized_keys: [${lab.guestKey.publicKey}]\n# ${comment}`,
      onChange: "reimage",
    });
    const { program, inGuest, pool } = await bootedVm(t, {
      cloudInit: cloudInit("first"),
      disks: { data: { size: "8MiB" } },
    });
    await inGuest("marker write vda old && marker write vdb data");
    const volumes = await pool.volumes();

    program.edit("web", {
      cloudInit: cloudInit("second"),
      waitFor: { command: "! grep second /seed/user-data", timeout: "30s" },
    });
    const { error } = await program.up({ expectFailure: true });
    assert.match(error, /Gave up waiting for the guest.*running on its old settings/);
    assert.equal(await inGuest("echo $(marker read vda) $(marker read vdb)"), "old data");
    assert.deepEqual(await pool.volumes(), volumes);

    await program.edit("web", { cloudInit: cloudInit("third") }).up();
    assert.notEqual(await inGuest("marker read vda"), "old");
    assert.equal(await inGuest("marker read vdb"), "data");
  },
);

test(
  "an agent that lists the NIC with no address is waited on, never taken for an answer",
  needs("libvirt"),
  async (t) => {
    const cloudInit = { userData: "#cloud-config\n# lab:no-dhcp" };
    const { program } = await idleVm(t, { cloudInit, waitFor: { ip: true, timeout: "100ms" } }, lab.tinyImage);
    await program.up({ expectFailure: true });
    await eventually(async () =>
      assert.match(await virsh("domifaddr", "web", "--source", "agent", "--full"), /eth0|lo/),
    );
    const { error } = await program.edit("web", { waitFor: { ip: true, timeout: "1s" } }).up({ expectFailure: true });
    assert.match(error, /Gave up waiting for the guest after 1s: it has reported no address.*The VM is running/);
    assert.equal(program.outputs("web").ipv4, undefined);

    program.edit("web", { cloudInit: { userData: "#cloud-config" }, waitFor: { ip: true } });
    await program.up();
    assert.ok((await virsh("domifaddr", "web")).includes(`${program.outputs("web").ipv4}/24`));
  },
);
