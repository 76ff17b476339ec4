// What Debian 12's libvirt and the lab's usual packages can't show.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Client } from "../../provider/drivers/libvirt/rpc/client";
import { Procedure } from "../../provider/drivers/libvirt/rpc/procedures";
import { Reader, text } from "../../provider/drivers/libvirt/rpc/xdr";
import { define, recordLifecycle, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { idleVm, stateOf } from "./setting";

const lib = needs("libvirt-11");

test("a vlan is refused in preview on a network that libvirt 11 can't tag", lib, async (t) => {
  assert.match(await virsh("version", "--daemon"), /daemon: 11\./);
  const forwards = {
    nat: '<forward mode="nat"/><ip address="10.213.7.1" prefix="24"/><dns enable="no"/>',
    isolated: "",
    macvtap: '<forward mode="bridge"><interface dev="virbr2"/></forward>',
    bridged: '<forward mode="bridge"/><bridge name="virbr2"/>',
  };
  for (const [name, forward] of Object.entries(forwards)) {
    await define(`<network><name>${name}</name>${forward}</network>`, "net-define");
    await virsh("net-start", name);
  }
  const { program } = await idleVm(t);
  await program.up();
  const lifecycle = recordLifecycle("web");
  for (const network of ["nat", "isolated", "macvtap"]) {
    program.edit("web", { nics: [{ network, vlan: 20 }] });
    assert.match(await program.refusal(), new RegExp(`nics\\[0\\]\\.vlan: network "${network}" can't tag`));
  }
  assert.deepEqual(lifecycle.events(), []);

  // It stays off, because not every kernel that runs the lab has VLAN filtering for bridges.
  await program.edit("web", { nics: [{ network: "bridged", vlan: 20 }], power: "stopped" }).up();
  assert.match(await virsh("dumpxml", "web"), /<tag id='20'/);
});

test("on aarch64, a VM has UEFI by default and starts, and BIOS is refused in preview", lib, async (t) => {
  // The host only claims to be an Arm. The daemon and the emulated machine are real.
  const call = Reflect.get(Client.prototype, "call");
  t.mock.method(Client.prototype, "call", async function (this: Client, procedure: Procedure, ...args: Buffer[]) {
    const reply = await call.call(this, procedure, ...args);
    if (procedure !== Procedure.capabilities) return reply;
    return new Reader(text(reply.text().replace("<arch>x86_64</arch>", "<arch>aarch64</arch>")));
  });
  const { program } = await idleVm(t, { cloudInit: { user: "ops" } });
  await program.up();
  assert.equal(await stateOf(), "running");
  assert.match(await virsh("dumpxml", "web"), /arch='aarch64'[^]*type='pflash'[^>]*>.*AAVMF/);
  await program.assertSettled();
  assert.match(await program.edit("web", { firmware: "bios" }).refusal(), /firmware: must be "uefi" on aarch64/);
});
