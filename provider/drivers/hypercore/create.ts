import { SteadyError } from "../../errors";
import { refuseIfAny } from "../../schema/problem";
import type { NewVm, Reporter, SourceQuery } from "../contract";
import type { ObservedVm, Settings, Source, VmRef } from "../model";
import type { Write } from "./api";
import { NO_STORAGE } from "./device-settings";
import { bootDevicesFor, bootOrderOf, dataDisks, macOf, nicFields, toNic } from "./devices";
import { defaultMachineType, machineTypeFor, stateDevices } from "./machine-types";
import { fieldsFor, notesOf } from "./notes";
import type { Vm } from "./observe";
import { cloudInitData } from "./seed";
import { NO_NODE } from "./settings";
import type { Site } from "./site";
import type { Domain, DomainFields } from "./wire";

const MAX_OFFERED = 10;

export async function resolveSource(site: Site, query: SourceQuery): Promise<Source> {
  const wanted = "name" in query ? query.name : "vm" in query ? query.vm.uuid : query.image.id;
  const [domain, ...namesakes] = await site.find(wanted);
  if (domain && namesakes.length === 0) {
    return { id: domain.uuid, name: domain.name, size: dataDisks(domain)[0]?.capacity ?? 0 };
  }
  if (domain) {
    const uuids = [domain, ...namesakes].map(({ uuid }) => uuid).join(", ");
    throw new SteadyError("refused", `several VMs are called "${wanted}". Give one of their UUIDs: ${uuids}.`);
  }
  const templatesFirst = (await site.all()).toSorted((one, other) => one.numVCPU - other.numVCPU);
  const offered = templatesFirst.slice(0, MAX_OFFERED).map(({ name }) => JSON.stringify(name));
  const more = templatesFirst.length > MAX_OFFERED ? " and more" : "";
  throw new SteadyError(
    "refused",
    `${site.api.label} has no VM "${wanted}". It has ${offered.join(", ") || "none"}${more}.`,
  );
}

export async function blankDomain(site: Site): Promise<Domain> {
  const machineType = defaultMachineType(await site.isAtLeast("9.3"));
  const text = { uuid: "", name: "", description: "", tags: "", state: "SHUTOFF", operatingSystem: "os_other" };
  return { ...text, machineType, numVCPU: 0, mem: 0, bootDevices: [], blockDevs: [], netDevs: [] };
}

function originOf(site: Site, { source }: NewVm): Promise<Domain> {
  return source ? site.current({ uuid: source.id }) : blankDomain(site);
}

/** It shows only what is inherited, so that each declared setting is a change, and is validated as one. */
export async function draft(site: Site, request: NewVm): Promise<Vm> {
  const { name, record, storage, settings, seed, nics } = request;
  if (storage)
    refuseIfAny([
      { path: request.bootDisk?.settings?.storage ? "disks.boot.storage" : "storage", message: NO_STORAGE },
    ]);
  if (settings.node) refuseIfAny([{ path: "node", message: NO_NODE }]);
  if (seed) cloudInitData(seed);

  const origin = await site.describe(await originOf(site, request));
  const mayChoose = !request.source && settings.firmware === "uefi" && (await site.isAtLeast("9.3"));
  const secureBoot = mayChoose && { secureBoot: settings.secureBoot };
  const stored = {
    settings: { ...origin.stored.settings, name, node: undefined, template: false, ...secureBoot },
    disks: origin.stored.disks,
    attachments: origin.stored.attachments,
    nics: origin.stored.nics.map((nic) => ({
      ...nic,
      mac: nics.find(({ slot }) => slot === nic.slot)?.mac ?? nic.mac,
    })),
  };
  // The seed's CD takes the first free IDE slot.
  const taken = [...origin.cdSlots, ...stored.disks.filter(({ bus }) => bus === "ide").map(({ slot }) => slot)];
  const seedSlot = seed ? [0, 1, 2, 3].filter((slot) => !taken.includes(slot)).slice(0, 1) : [];
  const cdSlots = [...origin.cdSlots, ...seedSlot];
  return { ...origin, uuid: "", vmId: "", power: "stopped", busy: undefined, record, stored, cdSlots };
}

/** NICs and disks that the source lacks are left to the update, which records them as ours. It picks the same MACs. */
export async function create(
  site: Site,
  request: NewVm,
  unfinished: ObservedVm | undefined,
  { progress }: Reporter,
): Promise<VmRef> {
  const { name, record, settings, source, seed } = request;
  const origin = await originOf(site, request);
  const inherited = notesOf(origin);
  const { description = inherited.description, cores = inherited.cores, memory: mem = origin.mem } = settings;
  const notes = fieldsFor({ description: String(description), record, template: false, cores: Number(cores ?? 0) });
  const size = { numVCPU: notes.numVCPU, mem: Number(mem) };
  const fields = { name, ...notes, ...size, tags: origin.tags, cloudInitData: seed && cloudInitData(seed) };

  const netDevs = origin.netDevs.map(toNic).map(({ slot, settings: own }) => {
    const declared = request.nics.find((nic) => nic.slot === slot);
    return nicFields(declared?.mac ?? "", { ...own, ...declared?.settings });
  });
  const write = source
    ? {
        what: `clone "${source.name}"`,
        path: `/VirDomain/${source.id}/clone`,
        body: { template: { ...fields, netDevs } },
      }
    : blankVm(fields, settings, origin);
  const vm = unfinished ?? (await createDomain(site, record, { ...write, progress }));

  // A clone may ignore the size that it was given, and may come with no boot order and no affinity.
  // Only a strict affinity is handed down: any other may be the cluster's own note of where the source ran.
  const affinityStrategy = origin.affinityStrategy?.strictAffinity ? origin.affinityStrategy : undefined;
  await site.patch(vm, "finish the new VM", (made) => ({
    ...size,
    affinityStrategy,
    bootDevices: inheritedBootDevices(origin, made),
  }));
  return { uuid: vm.uuid, vmId: vm.uuid };
}

function inheritedBootDevices(origin: Domain, made: Domain): string[] {
  const macs = made.netDevs.map(macOf);
  const order = bootOrderOf(origin).map((entry) => macs[origin.netDevs.map(macOf).indexOf(entry)] ?? entry);
  const devices = bootDevicesFor(made, order);
  return devices.length > 0
    ? devices
    : dataDisks(made)
        .slice(0, 1)
        .map(({ uuid }) => uuid);
}

type Creation = Pick<Write, "what" | "path" | "body" | "progress" | "timeout" | "secrets">;

export function blankVm(fields: Partial<DomainFields>, settings: Settings, blank: Domain): Creation {
  const machineType = machineTypeFor(settings, blank.machineType);
  const operatingSystem = settings["hypercore.operatingSystem"] ?? blank.operatingSystem;
  const dom = { ...fields, machineType, operatingSystem, blockDevs: stateDevices(machineType), netDevs: [] };
  return {
    what: "create the VM",
    path: "/VirDomain",
    body: { dom, options: { attachGuestToolsISO: false, useUEFISecureBoot: settings.secureBoot } },
  };
}

/** Sends a write that makes a VM. Names can repeat, so if the reply is lost, the VM is found by its record. */
export async function createDomain(site: Site, record: string, creation: Creation): Promise<Pick<VmRef, "uuid">> {
  const find = async (): Promise<Domain | undefined> =>
    (await site.all()).find((domain) => notesOf(domain).record === record);
  const isDone = async (): Promise<boolean> => Boolean(await find());
  const uuid =
    (await site.api.write({ ...creation, role: "VM Create/Edit", method: "POST", isDone })) ?? (await find())?.uuid;
  if (uuid) return { uuid };
  throw new SteadyError("busy", `${site.api.label} doesn't list the VM that it has just made.`);
}
