import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { serveFiles } from "../images/fixtures";
import { lab, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { createStack } from "../support/stack";

test(
  "the profiles example makes VMs over SSH, and a changed size takes effect",
  needs("libvirt", "pulumi"),
  async (t) => {
    const server = await serveFiles(t, { "tiny.qcow2": readFileSync(lab.tinyImage) });
    // The lab has one daemon, which is reached here under two addresses.
    const uri = `${lab.ssh.uri}&keyfile=${lab.ssh.keyFile}&known_hosts=${lab.ssh.knownHostsFile}`;
    const hosts = { kvm1: uri, kvm2: uri.replace(lab.socket, "/run/libvirt/libvirt-sock") };
    const clusters = (size: string) => ({
      main: {
        domain: "example.com",
        master: "192.0.2.1",
        nodes: {
          ctl1: { size, image: "tiny", host: "kvm1" },
          ctl2: { size: "small", image: "tiny", host: "kvm2", autostart: false },
        },
      },
    });
    const config = { hosts, images: { tiny: server.url("tiny.qcow2") }, clusters: clusters("small") };
    const stack = await createStack(t, { example: "examples/libvirt-profiles", config });
    await stack.up();
    assert.deepEqual((await virsh("list", "--name")).split("\n").sort(), ["ctl1.example.com", "ctl2.example.com"]);
    assert.equal(await virsh("list", "--autostart", "--name"), "ctl1.example.com");
    assert.deepEqual(server.requests, ["tiny.qcow2"]);
    const xml = await virsh("dumpxml", "ctl2.example.com");
    assert.match(xml, /<serial type='pty'/);
    assert.ok(
      readFileSync(/file='(.*\.iso)'/.exec(xml)![1], "latin1").includes('"id":"ctl2.example.com","master":"192.0.2.1"'),
    );

    await stack.config({ clusters: clusters("large") });
    await stack.up();
    assert.equal(await virsh("vcpucount", "ctl1.example.com", "--live", "--active"), "2");
    assert.match(await virsh("domblklist", "ctl1.example.com"), /-logs\.qcow2/);
    await stack.destroy();
    assert.equal(await virsh("list", "--all"), "");
  },
);
