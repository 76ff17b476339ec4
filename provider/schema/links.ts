// One resource refers to another by its Pulumi id: unlike its outputs, that stays known while it is updated.
import { z } from "zod";
import { withType } from "./declare";
import { line, nameOrId } from "./scalars";

export const imageLink = withType(z.strictObject({ image: z.string() }, "must be a DiskImport"), "DiskImport");

const vmLink = z.strictObject({ vm: z.string() });
const named = nameOrId.transform((name) => ({ name }));

export const sourceLink = withType(
  z.union([named, imageLink, vmLink], "must be a DiskImport, a template ClonedVm, or a name or id"),
  "DiskImport | ClonedVm | string | number",
);

export const isoLink = withType(
  z.union([line, imageLink], "must be a DiskImport, or the name of an ISO"),
  "DiskImport | string",
);

export const vmOrName = withType(
  z.union([named, vmLink], "must be a ClonedVm, or a VM's name or id"),
  "ClonedVm | string | number",
);
