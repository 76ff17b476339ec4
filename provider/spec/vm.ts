import { z } from "zod";
import { cloudInitSchema } from "./cloud-init";
import { hypervisorSchema } from "./hypervisor";
import { lifecycleShape, restartPolicy } from "./lifecycle";
import { addressing, mac } from "./network";
import { diskOptions, nicOptions, vmOptions } from "./platform-options";
import { integer, KIB, line, listOf, nameOrId, oneOf, prose, size } from "./scalars";

/** Another resource of the program, by its Pulumi id: unlike its outputs, that stays known while it is updated. */
const imageLink = z.strictObject({ image: z.string() }, "must be a DiskImport");
const vmLink = z.strictObject({ vm: z.string() });

export const sourceSchema = z.union(
  [nameOrId.transform((name) => ({ name })), imageLink, vmLink],
  "must be a DiskImport, a template ClonedVm, or a name or id",
);

export const diskKey = z.string().regex(/^(?!nic\d+$)[A-Za-z][\w-]{0,19}$/, {
  error: 'must be up to 20 letters, digits, "-" or "_", begin with a letter, and not look like "nic0"',
});

const disk = z.strictObject({
  size: size.optional(),
  storage: line.optional(),
  bus: oneOf("virtio", "scsi", "sata", "ide").optional(),
  slot: integer(0, 255).optional(),
  source: imageLink.optional(),
  ...diskOptions,
});

const nic = z.strictObject({
  slot: integer(0, 31).optional(),
  network: line.optional(),
  vlan: integer(0, 4094).optional(),
  model: oneOf("virtio", "e1000", "e1000e", "rtl8139", "vmxnet3", "pcnet").optional(),
  mac: mac.optional(),
  ipv4: addressing(4).optional(),
  ipv6: addressing(6).optional(),
  ...nicOptions,
});

/** The platforms join tags with "," or ";", and people paste them that way. */
const tags = listOf(line).transform((typed) => {
  const split = typed.flatMap((entry) => entry.split(/[,;]/)).map((tag) => tag.trim());
  return [...new Map(split.filter(Boolean).map((tag) => [tag.toLowerCase(), tag])).values()];
});

/** What a VM and an imported template have in common. */
export const hardwareShape = {
  cores: integer(1, 4096).optional(),
  memory: size.optional(),
  disks: z.record(diskKey, disk).optional(),
  nics: z.array(nic).max(32).optional(),
  firmware: oneOf("bios", "uefi").optional(),
  tpm: z.boolean().optional(),
  bootOrder: listOf(line).optional(),
  description: prose(4 * KIB)
    .transform((text) => text.trim())
    .refine((text) => !text.includes("<!-- steadyvm:"), "must not hold the ownership record: leave out that comment")
    .optional(),
  tags: tags.optional(),
  ...vmOptions,
};

export const vmSchema = z.strictObject({
  hypervisor: hypervisorSchema,
  name: line.optional(),
  source: sourceSchema.optional(),
  clone: oneOf("linked", "full").optional(),
  storage: line.optional(),
  node: line.optional(),
  ...hardwareShape,
  deleteDisks: listOf(diskKey).optional(),
  cloudInit: cloudInitSchema.optional(),
  template: z.boolean().optional(),
  autostart: z.boolean().optional(),
  power: oneOf("running", "stopped", "unmanaged").optional(),
  restart: restartPolicy.optional(),
  ...lifecycleShape,
  adopt: nameOrId.optional(),
  onDelete: oneOf("destroy", "keep").optional(),
});

export type VmSpec = z.output<typeof vmSchema>;
export type HardwareSpec = z.output<z.ZodObject<typeof hardwareShape>>;
export type SourceSpec = z.output<typeof sourceSchema>;
export type DiskSpec = z.output<typeof disk>;
export type NicSpec = z.output<typeof nic>;
