// Which other VM has a disk or a PCI device of the host. Proxmox doesn't check a disk at all, and a device only at the start.
import type { Attachment } from "../model";
import { readAttachments } from "./attachments";
import { type Cluster, type Place } from "./cluster";
import { ignoring, NO_SUCH_VM } from "./failures";
import { readConfigs } from "./observe";
import { otherUsers } from "./usage";

/** Such a path names the same disk on every node that can reach it. One like /dev/sdb is another disk on each. */
const SAME_EVERYWHERE = /^\/dev\/(mapper|disk\/by-(id|uuid|partuuid))\//;

/** Two guests that write to one disk destroy what is on it. `name` is that of the VM that is to have it. */
export async function hostDiskTaken(
  cluster: Cluster,
  vm: Place,
  name: string,
  device: string,
): Promise<string | undefined> {
  const node = SAME_EVERYWHERE.test(device) ? undefined : vm.node;
  const users = await otherUsers(cluster, vm, [device], node);
  if (users.length > 0) return `is attached to ${users.join(", ")}. Detach it there first`;

  const disk = `${node ?? ""}:${device}`;
  const first = cluster.promisedDisks.get(disk) ?? name;
  cluster.promisedDisks.set(disk, first);
  return first === name ? undefined : `is declared for ${first} too. Give it to one of them`;
}

/** VMs may take turns with a device, so only one that runs is in the way. A mediated device is made to be shared. */
export async function pciDeviceTaken(
  cluster: Cluster,
  { node, vmId }: Place,
  { settings: { address, mdev } }: Attachment,
): Promise<string | undefined> {
  if (!address || mdev) return undefined;
  const overlaps = ({ settings }: Attachment): boolean => {
    const [one, other] = [String(address), String(settings.address ?? "")];
    return other !== "" && (one.startsWith(other) || other.startsWith(one));
  };
  const rows = await cluster.vmsOn(node).fresh();
  for (const { vmid, name } of rows.filter((row) => row.status === "running" && String(row.vmid) !== vmId)) {
    const configs = await readConfigs(cluster, { node, vmId: String(vmid) }).catch(ignoring(NO_SUCH_VM));
    if (configs && readAttachments(configs.current).some(overlaps))
      return `is in use by ${name ?? "VM"} (${vmid}). Stop that VM, or take the device from it first`;
  }
  return undefined;
}
