import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import type { ProxmoxOptions } from "../../provider/testing";
import type { Given } from "./proxmox-client";

/** The node on which the recordings were made. */
export const recordedNode: ProxmoxOptions = {
  password: "fake-root-password",
  template: false,
  nodes: [{ name: "pve1", cpus: 2, kvm: false, bridges: ["vmbr0", "vmbr1"] }],
  storages: [
    { name: "local", type: "dir", content: ["images", "snippets", "vztmpl", "import", "iso", "backup"] },
    { name: "other", type: "dir", shared: true, path: "/var/lib/other" },
    { name: "isoonly", type: "dir", content: ["iso"] },
  ],
  pace: "realistic",
  timings: { task: 5, allocate: 5, copy: 5, transfer: 5, start: 5, stop: 5 },
  guests: { shutdownTime: 1300 },
};

/** Stand-ins, of the same sizes and formats, for the files that the node downloaded. */
export function recordedFiles(): Record<string, Buffer> {
  const raw = Buffer.alloc(4 * 2 ** 20);
  const qcow2 = Buffer.alloc(196616);
  qcow2.write("514649fb", "hex");
  qcow2.writeBigUInt64BE(64n * 2n ** 20n, 24);
  const packed = (program: string) => execFileSync(program, ["-c"], { input: raw });
  return {
    "d.raw": raw,
    "d.qcow2": qcow2,
    "d.raw.xz": packed("xz"),
    "d.raw.zst": packed("zstd"),
    "b.iso": raw.subarray(0, 350 * 1024),
  };
}

export function emptyVmdk(size: number): Buffer {
  const header = Buffer.alloc(65536);
  header.write("KDMV");
  header.writeBigUInt64LE(BigInt(size / 512), 12);
  return header;
}

export interface Scene {
  about: string;
  options?: ProxmoxOptions;
  /** What was done on the node before a step, keyed by the step's number or by words of its note. */
  byHand?: Record<string, (given: Given) => unknown>;
  /** Steps that were sent before the previous one's task had ended. */
  together?: number[];
  /** By step: fields about the host or QEMU that are not compared. The rest of the reply is. */
  unsimulated?: Record<string, RegExp>;
  /** Exchanges that are not compared, as "step", or "step on version", each with its reason. */
  leftOut?: Record<string, string>;
}

const DISKLESS = { scsi0: null, ide2: null };
const HASH_ORDER = "which of several missing privileges is named first depends on Perl's hash order";
const each = <T>(steps: (number | string)[], value: T) => Object.fromEntries(steps.map((step) => [step, value]));

/** Recordings from 13 on were made on another node, where KVM was stood in for and `local-lvm` is a directory. */
const secondNode: ProxmoxOptions = {
  qemu: "7.2.22",
  nodes: [{ name: "pve1", cpus: 2, bridges: ["vmbr0", "vmbr1"] }],
  storages: [
    { name: "local", type: "dir", content: ["snippets", "vztmpl", "import", "iso", "backup"] },
    { name: "local-lvm", type: "dir", path: "/mnt/a" },
    { name: "second", type: "dir", path: "/mnt/b" },
  ],
};

let release = () => {};

const SNIPPET = "#cloud-config\nruncmd: [a]\n";
const driveOf = ({ sim }: Given) => sim.vm(840).cloudInitFiles!;
let instanceId = "";

function expectNewInstanceId(given: Given) {
  assert.notEqual(driveOf(given).meta, instanceId);
  instanceId = driveOf(given).meta;
}

export const scenes: Record<string, Scene> = {
  "01": {
    about: "logins and the HTTP layer",
    byHand: {
      async "moved by hand"({ sim }) {
        await sim.addNode("pve2");
        sim.vm(100).migrate("pve2");
        await sim.setOnline("pve2", false);
      },
      "moved back": ({ sim }) => sim.vm(100).migrate("pve1"),
      "workers paused": ({ sim }) => sim.faults.loseReply({ method: "PUT" }, 596),
    },
  },
  "02": { about: "tokens and ACLs" },
  "03": {
    about: "config writes",
    byHand: { 36: ({ sim }) => sim.version === "8.4" && sim.vm(101).edit({ numa: 1, onboot: 0 }) },
    leftOut: { "35 on 8.4": "which keys a failed write leaves staged depends on Perl's hash order" },
  },
  "04": {
    about: "templates and clones",
    byHand: {
      async 1({ sim, clock }) {
        // Puts the ten-second status reports where they fell in the recording.
        await clock.pass(sim.version === "9.2" ? 1500 : 7000);
        sim.addVm({ vmid: 101, name: "123", config: DISKLESS }).delete();
      },
      36({ sim }) {
        sim.addVm({
          vmid: 9100,
          name: "left over",
          template: true,
          config: { scsi0: "local:1,format=qcow2", ide2: null },
        });
      },
      37: ({ sim }) => sim.vm(9100).delete(),
      69: ({ sim }) => [101, 103].forEach((vmid) => sim.vm(vmid).delete()),
    },
    together: [40, 41, 42, 43],
    leftOut: {
      "42 on 9.2": "this racer lost before its task began, where the others lost inside theirs",
      57: "task logs hold the causes of failures, but not qemu-img's output",
    },
  },
  "05": {
    about: "power and locks",
    options: { guests: { deaf: true } },
    byHand: {
      1({ sim }) {
        sim.addUser("ci@pve");
        sim.grant("ci@pve", "/vms", "PVEVMAdmin");
      },
    },
  },
  "06": {
    about: "staged changes and the agent",
    byHand: {
      // The guest's lease, and the effect of the two commands that were run in it.
      1: ({ sim }) =>
        (sim.guests.interfaces = (usual) => JSON.parse(JSON.stringify(usual).replace("192.0.2.110", "192.0.2.50"))),
      44: ({ sim }) => sim.vm(100).rebootGuest(),
      68: ({ sim }) => sim.vm(100).powerOff(),
    },
  },
  "07": {
    about: "failed hot-plugs",
    options: { guests: { deaf: true, agent: false } },
    byHand: { crash: ({ sim }) => sim.vm(100).powerOff("crash") },
  },
  "08": { about: "cloud-init" },
  "09": { about: "downloads, uploads and imports" },
  "10": {
    about: "privileges",
    byHand: {
      1({ sim }) {
        const files = {
          "c_d_1_.raw": 4194304,
          "d.qcow2": 196616,
          "stillxz.raw": 744,
          "tiny.raw": 512,
          "wrong.raw": 196616,
        };
        for (const [name, size] of Object.entries(files)) sim.addFile(`local:import/${name}`, Buffer.alloc(size));
      },
    },
    leftOut: each(["12 on 8.4", "13 on 8.4", "14 on 8.4", "15 on 8.4"], HASH_ORDER),
  },
  "11": { about: "HA", byHand: { 1: ({ sim }) => (sim.timings.stop = sim.version === "9.2" ? 4000 : 5) } },
  "12": {
    about: "races for locks",
    byHand: {
      16: ({ sim }) => sim.version === "9.2" && sim.vm(400).raceNextStart(),
      "storage local is held": ({ sim }) => (release = sim.holdStorageLock("local")),
      "storage other is held": ({ sim }) => (release(), (release = sim.holdStorageLock("other"))),
      "lock released": () => release(),
    },
    leftOut: each(["42 on 9.2", "43 on 8.4"], "the web UI's migration pre-check is not simulated"),
  },
  "13": {
    about: "the cluster, its node, users and pools",
    options: secondNode,
    // Puts a ten-second status report between the pause and the look at the cluster's resources.
    byHand: { 1: ({ clock }) => clock.pass(5000) },
    unsimulated: {
      ...each([24, 34], /^(address|cidr|netmask|method6?|bridge_\w+|priority)$/),
      ...each([43, 44], /^(blockstat|disk(read|write)|running-\w+)$/),
      20: /^(idle|wait|swap|ksm|rootfs|loadavg|boot-info|kversion|current-kernel|cpuinfo|memory)$/,
      28: /^(digest|prune-backups)$/,
    },
    leftOut: {
      ...each([22, 23], "the recording keeps one certificate, and the simulator gives only its name and fingerprint"),
      32: "fencing is not simulated",
    },
  },
  "14": {
    about: "moving disks",
    options: secondNode,
    byHand: {
      // Which of two new disks gets the lower number depends on Perl's hash order. Here it was the second.
      async 30({ run }) {
        const write = (params: object) => run("POST /nodes/pve1/qemu/721/config", params);
        await write({ delete: "scsi1,scsi2", force: 1 });
        await write({ scsi2: "local-lvm:0.0625,format=qcow2" });
        await write({ scsi1: "local-lvm:0.0625,serial=svm-1" });
      },
    },
  },
  "15": {
    about: "snapshots",
    options: secondNode,
    // The start that follows this rollback was still under way at the next step.
    byHand: { 48: ({ sim }) => (sim.timings.start = 3000), 50: ({ sim }) => (sim.timings.start = 5) },
  },
  "16": {
    about: "commands in the guest, and plugging in CPUs and memory",
    options: secondNode,
    byHand: {
      1({ sim }) {
        sim.addVm({ vmid: 9000, name: "template", template: true });
        sim.guests.exec = (command, input) => {
          const line = command.join(" ");
          if (line.includes("exit 3")) return { exitcode: 3, stdout: "out é\n", stderr: "err\n" };
          if (line.includes("sleep")) return { duration: 100_000 };
          return line.includes("kill -9") ? { signal: 9 } : { stdout: input };
        };
      },
    },
    leftOut: {
      ...each([11, 12, 14, 26, 27, 28, 29, 30, 31, 32, 37, 40, 41], "this command of the agent is not simulated"),
      ...each([24, 25, 52], "no programs run in a simulated guest"),
    },
  },
  "17": {
    about: "machine versions, and an ISO that a snapshot names",
    options: secondNode,
    byHand: { "an ISO": ({ sim }) => sim.addFile("local:iso/seed-1.iso", Buffer.alloc(350 * 1024)) },
    leftOut: { 19: "a race inside pvedaemon, which a test brings about with `faults.refuse`" },
  },
  "18": {
    about: "vmdk images, and the size of a staged drive",
    options: secondNode,
    byHand: {
      "a vmdk to import": ({ sim }) => sim.addFile("local:import/a.vmdk", emptyVmdk(64 * 2 ** 20)),
      "QEMU exits": ({ sim }) => sim.vm(770).powerOff(),
    },
  },
  "19": {
    about: "a list of VMs during a destroy",
    options: secondNode,
    byHand: {
      async 1({ sim, send }) {
        for (const vmid of [104, 900, 9000, 9001]) sim.addVm({ vmid, name: `vm${vmid}` });
        await send("DELETE /nodes/pve1/qemu/900");
      },
    },
  },
  "20": {
    about: "ISOs and CD drives",
    options: secondNode,
    // Which of two new drives joins the boot order first depends on Perl's hash order.
    unsimulated: { 22: /^boot$/ },
    byHand: {
      "QEMU has them": ({ sim }) =>
        assert.deepEqual(sim.vm(800).cds, { ide2: "local:iso/b.iso", sata0: "local:iso/a.iso" }),
      42: ({ sim }) =>
        assert.deepEqual(sim.vm(800).cds, { ide2: "local:iso/b.iso", sata0: null, scsi1: "local:iso/a.iso" }),
    },
  },
  "21": {
    about: "everyday settings, protection and host devices",
    options: secondNode,
    byHand: { "QEMU keeps the old one": ({ sim }) => assert.match(sim.vm(810).running!.scsi0, /serial=x{21},/) },
  },
  "22": {
    about: "HA resources and rules",
    options: secondNode,
    leftOut: { 25: "fencing and the managers' own status are not simulated" },
  },
  "23": { about: "a VM's firewall", options: secondNode },
  "24": {
    about: "the cloud-init drive, and a VM during its backup",
    options: { ...secondNode, timings: { ...recordedNode.timings, backup: 3000 } },
    byHand: {
      18: (given) => (instanceId = driveOf(given).meta),
      "the drive is unchanged": (given) => assert.equal(driveOf(given).meta, instanceId),
      "now it is new": expectNewInstanceId,
      31: ({ sim }) => sim.addFile("local:snippets/v.yaml", Buffer.from(SNIPPET)),
      "vendor data is there": (given) => assert.equal(driveOf(given).vendor, SNIPPET),
      "the id is the same": (given) => assert.equal(driveOf(given).meta, instanceId),
      "a new id": expectNewInstanceId,
    },
    leftOut: { 51: "the job failed only because the recorded node's QEMU had no backup command" },
  },
};
