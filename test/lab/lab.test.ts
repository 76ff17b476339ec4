// Other tests trust the lab's guests and its recorder, so these check them without the library.
import assert from "node:assert/strict";
import { test } from "node:test";
import { needs } from "../support/needs";
import { defineGuest } from "./guest";
import { eventually, guestAddress, guestExec, lab, recordLifecycle, virsh } from "./libvirt";

test("the tiny guest sees new hardware, keeps markers, and misbehaves on request", needs("libvirt"), async () => {
  const { pool } = await defineGuest("tiny", { userData: "# lab:no-ssh-with-cpus=3" });
  const lifecycle = recordLifecycle("tiny");
  await virsh("start", "tiny");
  const address = await guestAddress("tiny");
  const inGuest = (command: string) => eventually(() => guestExec(address, command), 60_000);
  assert.equal(await inGuest("hostname"), "tiny");

  for (const [target, bus] of Object.entries({ vdb: "virtio", sdb: "scsi" })) {
    await virsh("vol-create-as", pool.name, target, "1M");
    await virsh("attach-disk", "tiny", `${pool.dir}/${target}`, target, "--targetbus", bus, "--persistent");
  }
  assert.deepEqual(await pool.volumes(), ["sdb", "seed.iso", "tiny.qcow2", "vdb"]);
  await inGuest("marker write vda boot && marker write vdb virtio && marker write sda scsi");

  await virsh("attach-interface", "tiny", "network", lab.secondNetwork, "--model", "virtio");
  await inGuest("ip address show eth1 | grep 'inet 10.213.2.'");

  await virsh("setvcpus", "tiny", "2");
  await inGuest("test -e /sys/devices/system/cpu/cpu1");
  assert.equal(await inGuest("nproc"), "1");
  await virsh("setvcpus", "tiny", "2", "--guest");
  assert.equal(await inGuest("nproc"), "2");

  await virsh("shutdown", "tiny", "--mode", "acpi");
  await eventually(async () => assert.equal(await virsh("domstate", "tiny"), "shut off"));
  await virsh("start", "tiny");
  assert.equal(await inGuest("echo $(marker read vda) $(marker read vdb) $(marker read sda)"), "boot virtio scsi");

  await virsh("destroy", "tiny");
  await virsh("setvcpus", "tiny", "3", "--config");
  await virsh("start", "tiny");
  // The guest asks for an address only after it has decided about SSH.
  await eventually(async () => assert.match(await virsh("domifaddr", "tiny", "--source", "agent"), /10\.213\./));
  await assert.rejects(guestExec(address, "true"), /Connection refused/);

  await virsh("destroy", "tiny");
  assert.deepEqual(lifecycle.events(), ["started", "shutdown", "started", "destroyed", "started", "destroyed"]);
});
