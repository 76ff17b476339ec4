// Usage: worker.ts SITE SELECTION_AS_JSON. It prints failures as they come, and then its tally as JSON.
import { hypercoreSite } from "../sites/hypercore";
import { libvirtSite } from "../sites/libvirt";
import { proxmoxSite } from "../sites/proxmox";
import type { Site } from "../sites/site";
import { sweep } from "./plan";

const SITES: Record<string, () => Promise<Site>> = {
  "proxmox-8.4": () => proxmoxSite("8.4"),
  "proxmox-9.2": () => proxmoxSite("9.2"),
  "hypercore-lenient": () => hypercoreSite("lenient"),
  "hypercore-strict": () => hypercoreSite("strict"),
  libvirt: libvirtSite,
};

const [site, json] = process.argv.slice(2);
const { only, ...selection } = JSON.parse(json);
// The runs that were killed still hold their sockets.
void sweep(SITES[site], { ...selection, only: only && new RegExp(only) }, (failure) =>
  console.error(`FAILED on ${site}: ${failure}`),
).then((tally) => process.stdout.write(JSON.stringify(tally), () => process.exit(0)));
