import { z } from "zod";
import { schemaViolation } from "./failures";
import { CACHE_MODES, DISK_TYPES, NIC_TYPES } from "./model";

// The request bodies of the v1 API. A strict object is one whose field list the specification closes.

const text = z.string().optional();
const flag = z.boolean().optional();
const whole = z.int().optional();
const amount = z.int().nonnegative().optional();
const labels = z.record(z.string(), z.object({ value: text })).optional();
const ignored = (...fields: string[]): Record<never, never> =>
  Object.fromEntries(fields.map((field) => [field, z.unknown().optional()]));

const diskFields = {
  virDomainUUID: text,
  type: z.enum(DISK_TYPES).optional(),
  cacheMode: z.enum(CACHE_MODES).optional(),
  capacity: amount,
  path: text,
  slot: whole,
  name: text,
  disableSnapshotting: flag,
  tieringPriorityFactor: amount,
  labels,
};
export const diskPatch = z.strictObject(diskFields);
export const newDisk = diskPatch.extend({ shareUUID: text }).required({ type: true, capacity: true });
const innerDisk = newDisk.loose();
const diskCopy = {
  options: z.strictObject({ regenerateDiskID: flag, readOnly: flag }),
  template: innerDisk.required({ virDomainUUID: true }),
};
export const imageAttachment = z.object(diskCopy);
export const diskClone = z.strictObject({ ...diskCopy, snapUUID: z.string() });

export const nic = z.strictObject({
  virDomainUUID: text,
  type: z.enum(NIC_TYPES).optional(),
  macAddress: text,
  vlan: whole,
  connected: flag,
  labels,
});

export const vmPatch = z.strictObject({
  name: text,
  description: text,
  operatingSystem: text,
  mem: amount,
  numVCPU: amount,
  blockDevs: z.array(innerDisk).optional(),
  netDevs: z.array(nic.loose()).optional(),
  tags: text,
  bootDevices: z.array(z.string()).optional(),
  snapshotScheduleUUID: text,
  machineType: text,
  cpuType: text,
  affinityStrategy: z.object({ strictAffinity: flag, preferredNodeUUID: text, backupNodeUUID: text }).optional(),
  cloudInitData: z.object({ userData: text, metaData: text }).optional(),
  labels,
});
const template = vmPatch.extend(ignored("uuid", "state", "desiredDisposition", "console")).optional();
export const newVm = z.strictObject({
  dom: vmPatch.loose(),
  options: z.strictObject({ attachGuestToolsISO: flag, machineTypeKeyword: text, useUEFISecureBoot: flag }),
});
export const vmClone = z.object({ snapUUID: text, template });

const location = z.strictObject({
  pathURI: z.string(),
  format: text,
  definitionFileName: text,
  allowNonSequentialWrites: flag,
  parallelCountPerTransfer: whole,
});
export const vmImport = z.object({ source: location, template });
export const vmExport = z.object({
  target: location.extend({ compress: flag, compat: text }),
  snapUUID: text,
  template,
});

export const actions = z.array(
  z.object({
    virDomainUUID: z.string(),
    actionType: z.enum(["START", "SHUTDOWN", "STOP", "PAUSE", "REBOOT", "RESET", "LIVEMIGRATE", "NMI"]).optional(),
    nodeUUID: text,
  }),
);

export const newSnapshot = z.strictObject({
  domainUUID: text,
  label: text,
  type: z.enum(["USER", "AUTOMATED", "SUPPORT"]).optional(),
  automatedTriggerTimestamp: whole,
  localRetainUntilTimestamp: whole,
  remoteRetainUntilTimestamp: whole,
  blockCountDiffFromSerialNumber: whole,
  replication: flag,
  attemptQuiesce: flag,
});

export const isoPatch = z.strictObject({ name: text, size: amount, readyForInsert: flag });
export const newIso = isoPatch.required({ name: true, readyForInsert: true });

export const login = z.object({ username: z.string(), password: z.string(), useOIDC: flag });
export const userPatch = z.strictObject({
  username: text,
  password: text,
  fullName: text,
  roleUUIDs: z.array(z.string()).optional(),
  sessionLimit: amount,
  sessionExpiration: amount,
});
export const newUser = userPatch.required({ username: true });

export type DiskPatch = z.infer<typeof diskPatch>;
export type NewDisk = z.infer<typeof newDisk>;
export type DiskCopy = z.infer<typeof imageAttachment>;
export type NicFields = z.infer<typeof nic>;
export type VmFields = z.infer<typeof vmPatch>;
export type NewVm = z.infer<typeof newVm>;
export type VmClone = z.infer<typeof vmClone>;
export type VmImport = z.infer<typeof vmImport>;
export type VmExport = z.infer<typeof vmExport>;
export type Action = z.infer<typeof actions>[number];
export type NewSnapshot = z.infer<typeof newSnapshot>;
export type IsoPatch = z.infer<typeof isoPatch>;
export type NewIso = z.infer<typeof newIso>;
export type Login = z.infer<typeof login>;
export type UserPatch = z.infer<typeof userPatch>;
export type NewUser = z.infer<typeof newUser>;

const READ_ONLY = ["uuid", "allocation", "physical", "mountPoints", "createdTimestamp", "ipv4Addresses"];

interface Tolerance {
  readOnlyFields: boolean;
  labels: boolean;
}

/** Reads a JSON body, or fails with the plain-text 400 of the cluster's request validator. */
export function parseBody<T>(schema: z.ZodType<T>, body: string, tolerate: Tolerance): T {
  const unwanted: string[] = [];
  const sift = (field: string, value: unknown): unknown => {
    // The keys of a label map are the user's own, and their values are objects.
    const isLabel = typeof value === "object" && value !== null && "value" in value;
    if (isLabel) return value;
    if (field === "labels" && !tolerate.labels) unwanted.push(field);
    if (!READ_ONLY.includes(field)) return value;
    if (!tolerate.readOnlyFields) unwanted.push(field);
    return undefined;
  };
  let json: unknown;
  try {
    json = JSON.parse(body, sift);
  } catch {
    throw invalidBody([], "Not valid JSON");
  }
  if (unwanted.length > 0) throw invalidBody([], `Property not allowed: ${unwanted.join(", ")}`);

  const parsed = schema.safeParse(json, { reportInput: true });
  if (parsed.success) return parsed.data;
  const [issue] = parsed.error.issues;
  const path = issue?.path.map(String) ?? [];
  if (issue?.code === "unrecognized_keys") throw invalidBody(path, `Property not allowed: ${issue.keys.join(", ")}`);
  if (issue?.input === undefined) {
    throw invalidBody(path.slice(0, -1), `One or more required properties missing: ${path.at(-1)}`);
  }
  throw invalidBody(path, issue.message);
}

function invalidBody(path: string[], problem: string): Error {
  const where = path.length > 0 ? [`at: ${path.join(" > ")}`] : [];
  return schemaViolation(["In body", "For Content-Type application/json", "Invalid value", ...where, problem]);
}
