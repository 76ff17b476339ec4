import * as pulumi from "@pulumi/pulumi";
import { ClonedVm, DiskImport, type HardwareArgs, libvirt } from "pulumi-steadyvm";

interface Cluster {
  domain: string;
  master: string;
  nodes: Record<string, { size: string; image: string; host: string; autostart?: boolean }>;
}

const config = new pulumi.Config();
/** URIs by host name, such as { kvm1: "qemu+ssh://ops@kvm1.example.com/system" }. */
const hosts = config.requireObject<Record<string, string>>("hosts");
/** URLs by image name. */
const images = config.requireObject<Record<string, string>>("images");
const clusters = config.requireObject<Record<string, Cluster>>("clusters");

const diskProfiles = {
  plain: { boot: { size: "10GiB" } },
  logged: { boot: { size: "10GiB" }, logs: { size: "20GiB" } },
};
const nicProfiles = { single: [{ network: "default" }] };
const sizes: Record<string, HardwareArgs> = {
  small: { cores: 1, memory: "256MiB", disks: diskProfiles.plain, nics: nicProfiles.single },
  large: { cores: 2, memory: "512MiB", disks: diskProfiles.logged, nics: nicProfiles.single },
};

// Each host gets only the images that its nodes use, and each image is downloaded once for all of them.
const imported = new Map<string, DiskImport>();
function imageOn(host: string, image: string): DiskImport {
  const name = `${image}-on-${host}`;
  const hypervisor = libvirt({ uri: hosts[host] });
  if (!imported.has(name)) imported.set(name, new DiskImport(name, { hypervisor, url: images[image] }));
  return imported.get(name)!;
}

for (const { domain, master, nodes } of Object.values(clusters)) {
  for (const [node, { size, image, host, autostart = true }] of Object.entries(nodes)) {
    const id = `${node}.${domain}`;
    new ClonedVm(id, {
      hypervisor: libvirt({ uri: hosts[host] }),
      source: imageOn(host, image),
      ...sizes[size],
      cloudInit: { userData: `#cloud-config\n${JSON.stringify({ fqdn: id, salt_minion: { conf: { id, master } } })}` },
      libvirt: { serialConsole: true },
      autostart,
    });
  }
}
