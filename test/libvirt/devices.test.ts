// What a guest finds in its drives and its firmware, and the host's own devices.
import assert from "node:assert/strict";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { installerIso } from "../lab/installer";
import { createPool, guestExec, lab, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { Program } from "../support/program";
import { hypervisor, idleVm, loginArgs, stateOf, storedXml } from "./setting";

const lib = needs("libvirt");

test(
  "a blank VM boots from an ISO, and finds its address, its serial number and its Ignition config",
  lib,
  async (t) => {
    const [program, pool] = [new Program(), await createPool()];
    t.after(() => program.destroy());
    const network = program.network("install", { hypervisor, mode: "isolated", ipv4: "10.213.77.0/24", dns: false });
    const source = program.image("installer", { hypervisor, as: "iso", path: installerIso(), storage: pool.name });
    const users = [{ name: "core", sshAuthorizedKeys: [lab.guestKey.publicKey] }];
    const ignition = JSON.stringify({ ignition: { version: "3.4.0" }, passwd: { users } });
    program.vm("web", {
      hypervisor,
      cores: 1,
      memory: "160MiB",
      storage: pool.name,
      disks: { boot: { size: "64MiB", serial: "ROOT-1" } },
      cdroms: { installer: { source } },
      nics: [{ network, libvirt: { reserve: "10.213.77.77" } }],
      ignition,
      libvirt: { type: "qemu" },
      ...loginArgs,
    });
    await program.up();

    const inGuest = (command: string) => guestExec("10.213.77.77", command);
    assert.match(await inGuest("ip -4 addr show eth0"), /inet 10.213.77.77\/24/);
    assert.equal(await inGuest("cat /sys/block/vda/serial"), "ROOT-1");
    for (const key of ["com.coreos", "org.flatcar-linux"])
      assert.equal(await inGuest(`cat /sys/firmware/qemu_fw_cfg/by_name/opt/${key}/config/raw`), ignition);
    assert.equal(await inGuest("cat /seed/label"), "the installer");
    assert.ok(!(await virsh("dumpxml", "web")).includes("ssh-"));

    const boot = await inGuest("cat /proc/sys/kernel/random/boot_id");
    await program
      .edit("web", { cdroms: { installer: {} } })
      .remove("installer")
      .up();
    await assert.rejects(inGuest("dd if=/dev/sr0 of=/dev/null count=1 iflag=direct"));
    assert.equal(await inGuest("cat /proc/sys/kernel/random/boot_id"), boot);
    await program.destroy();
    assert.deepEqual(await pool.volumes(), []);
  },
);

test("a block device of the host keeps its data through a dropped key and a destroy", lib, async (t) => {
  // The lab has no block device to spare. A file under /dev passes for one while the VM is off.
  const device = `/dev/shm/steadyvm-test-${process.pid}`;
  writeFileSync(device, "precious");
  t.after(() => rmSync(device));
  const disks = { bay: { device, serial: "Z1" } };
  const { program } = await idleVm(t, { power: "stopped", disks });
  await program.up();
  assert.match(await storedXml(), new RegExp(`<disk type='block'[^]*<source dev='${device}'/>[^]*<serial>Z1<`));
  await program.assertSettled();
  assert.doesNotMatch((await program.edit("web", { disks: {} }).up()).messages, /delete disk/);
  assert.doesNotMatch(await storedXml(), /<source dev=/);
  await program.edit("web", { disks }).up();
  await program.destroy();
  assert.equal(readFileSync(device, "utf8"), "precious");
});

test("PCI and USB devices reach the definition, and one that can't be opened is taken off again", lib, async (t) => {
  const { program } = await idleVm(t);
  await program.up();
  const usb = { radio: { id: "10c4:ea60" } };
  assert.match(
    await program.edit("web", { usb: { radio: { port: "1-2" } } }).refusal(),
    /usb.radio.port: is for Proxmox/,
  );
  assert.match(
    await program.edit("web", { usb: {}, pci: { gpu: { address: "7f:1e.0" } } }).refusal(),
    /pci.gpu: the host has no PCI/,
  );
  assert.match(
    (await program.edit("web", { pci: {}, usb }).up({ expectFailure: true })).error,
    /running on its old settings/,
  );
  assert.deepEqual([await stateOf(), (await storedXml()).includes("hostdev")], ["running", false]);

  const address = /pci_(\w{4})_(\w\w)_(\w\w)_(\d)/.exec(await virsh("nodedev-list", "--cap", "pci"))!;
  const pci = { gpu: { address: `${address[1]}:${address[2]}:${address[3]}.${address[4]}`, romBar: false } };
  // It stays off, since that device is this machine's own.
  await program.edit("web", { power: "stopped" }).up();
  await program.edit("web", { pci, usb: { radio: { id: "1a86:55d4" } } }).up();
  const xml = await storedXml();
  assert.match(xml, /<vendor id='0x1a86'\/>\s*<product id='0x55d4'/);
  assert.match(xml, /type='pci' managed='yes'[^]*<rom bar='off'/);
  assert.equal(xml.match(/<hostdev/g)?.length, 2);
  await program.assertSettled();
});

test("Secure Boot picks q35 and firmware with keys, and can't be changed afterwards", lib, async (t) => {
  const { program } = await idleVm(t, { firmware: "uefi", secureBoot: true, cdroms: { installer: {} } });
  await program.up();
  assert.match(
    await virsh("dumpxml", "web"),
    /machine='pc-q35[^]*<loader[^>]*secure='yes'[^]*template='[^']*\.ms\.fd'[^]*bus='sata'/,
  );
  await program.assertSettled();
  assert.match(
    await program.edit("web", { secureBoot: false }).refusal(),
    /secureBoot: is decided when the VM gets UEFI/,
  );
});
