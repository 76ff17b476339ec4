// One workload at many edge sites: each cluster imports a template from a share, and runs two clones of it.
//
//   pulumi config set sites '[{ "name": "leeds", "url": "192.0.2.2", "fingerprint": "…", "network": "192.0.2" }]'
//   pulumi config set --secret password        # of the user "deploy" on each cluster
//   pulumi config set --secret sharePassword
//   pulumi config set --secret guestPassword
import * as pulumi from "@pulumi/pulumi";
import { ClonedVm, DiskImport, hypercore } from "pulumi-steadyvm";

interface Site {
  name: string;
  url: string;
  fingerprint: string;
  /** The first three numbers of its /24. */
  network: string;
}

const config = new pulumi.Config();
const hosts = { till: 11, stock: 12 };
const hardware = { memory: "1GiB", disks: { boot: { size: "200GiB", bus: "virtio" } } } as const;
const nic = { vlan: 0, model: "virtio" } as const;
const userData = config
  .requireSecret("guestPassword")
  .apply((password) => `#cloud-config\npassword: ${JSON.stringify(password)}\nchpasswd: { expire: false }\n`);

export const addresses: Record<string, pulumi.Output<string | undefined>> = {};

for (const site of config.requireObject<Site[]>("sites")) {
  const hypervisor = hypercore({
    url: site.url,
    username: "deploy",
    password: config.requireSecret("password"),
    tls: { fingerprint: site.fingerprint },
    onUnreachable: "skip", // One dead site doesn't hold up the others.
  });

  // It ends as a template with no vCPUs, which nobody can start.
  const template = new DiskImport(`${site.name}-base`, {
    hypervisor,
    smb: {
      url: "smb://files.example.com/exports/base",
      username: "images",
      password: config.requireSecret("sharePassword"),
    },
    hardware: { ...hardware, nics: [nic], description: "Base image. Clone it; don't run it.", tags: ["base"] },
  });

  for (const [host, number] of Object.entries(hosts)) {
    const name = `${site.name}-${host}`;
    const vm = new ClonedVm(name, {
      hypervisor,
      source: template,
      ...hardware,
      cores: 2,
      description: `The ${host} server at ${site.name}`,
      tags: ["edge", host],
      bootOrder: ["boot"],
      nics: [{ ...nic, ipv4: { address: `${site.network}.${number}/24`, gateway: `${site.network}.1` } }],
      cloudInit: { userData, hostname: name },
      power: "running",
    });
    addresses[name] = vm.ipv4;
  }
}
