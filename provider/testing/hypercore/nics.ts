import { randomUUID } from "node:crypto";
import type { NicFields } from "./bodies";
import { changeLive, type Cluster, copyGiven, differs, needOff } from "./cluster";
import { Refusal, required } from "./failures";
import type { Nic, Vm } from "./model";
import type { Result } from "./tasks";

function checkNic({ vlan = 0, macAddress }: NicFields): void {
  if (vlan < 0 || vlan > 4094) throw new Refusal("Invalid VLAN %@", [String(vlan)]);
  if (macAddress && !/^[\da-f]{2}(:[\da-f]{2}){5}$/i.test(macAddress)) {
    throw new Refusal("Invalid MAC address %@", [macAddress]);
  }
}

function issueMac(cluster: Cluster): string {
  const serial = (++cluster.macsIssued).toString(16).padStart(6, "0");
  return `7C:4C:58${serial.replace(/../g, ":$&")}`;
}

export function makeNic(cluster: Cluster, fields: NicFields): Nic {
  checkNic(fields);
  return {
    uuid: randomUUID(),
    type: fields.type ?? "VIRTIO",
    macAddress: (fields.macAddress || issueMac(cluster)).toUpperCase(),
    vlan: fields.vlan ?? 0,
    connected: fields.connected ?? true,
    labels: fields.labels ?? {},
  };
}

export function findNic(cluster: Cluster, uuid: string): { vm: Vm; nic: Nic } | undefined {
  for (const vm of cluster.vms.values()) {
    const nic = vm.stored.nics.find((candidate) => candidate.uuid === uuid);
    if (nic && !vm.unfinished) return { vm, nic };
  }
  return undefined;
}

export function createNic(cluster: Cluster, fields: NicFields): Result {
  const vm = cluster.vm(fields.virDomainUUID);
  needOff(vm, "add a network device");
  const nic = makeNic(cluster, fields);
  return cluster.tasks.run({
    description: ["Create network device for Virtual Machine %@", vm.stored.name],
    objects: [vm.uuid],
    createdUUID: nic.uuid,
    finish: () => vm.stored.nics.push(nic),
  });
}

export function patchNic(cluster: Cluster, uuid: string, fields: NicFields): Result {
  const { vm, nic } = required(findNic(cluster, uuid));
  checkNic(fields);
  const macAddress = fields.macAddress === "" ? issueMac(cluster) : fields.macAddress;
  const patch = { ...fields, macAddress: macAddress?.toUpperCase() };
  if (differs(nic, patch, ["vlan", "type", "macAddress"])) {
    needOff(vm, "change a network device", cluster.behaviour.nicEditWhileRunning);
  }
  return cluster.tasks.run({
    description: ["Update network device for Virtual Machine %@", vm.stored.name],
    objects: [vm.uuid],
    finish: () => {
      copyGiven(nic, patch, ["vlan", "type", "macAddress"]);
      changeLive(vm, ({ nics }) => {
        for (const copy of nics) if (copy.uuid === uuid) copyGiven(copy, patch, ["connected", "labels"]);
      });
    },
  });
}

export function deleteNic(cluster: Cluster, uuid: string): Result {
  const { vm } = required(findNic(cluster, uuid));
  needOff(vm, "delete a network device");
  return cluster.tasks.run({
    description: ["Delete network device for Virtual Machine %@", vm.stored.name],
    objects: [vm.uuid],
    finish: () => {
      vm.stored.nics = vm.stored.nics.filter((nic) => nic.uuid !== uuid);
      vm.stored.bootDevices = vm.stored.bootDevices.filter((device) => device !== uuid);
    },
  });
}
