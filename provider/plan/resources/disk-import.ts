import { isDeepStrictEqual } from "node:util";
import { namesIn } from "../../schema/declare";
import { contentArguments, type DiskImportSpec, placeArguments } from "../../schema/disk-import";
import { overlaps, splitPath } from "../../schema/paths";
import { type Desired, desiredHardware } from "../desired";
import { because, notKnownYet, type Reason } from "../forecast/forecast";
import { type Declaration, unknownUnder } from "./declaration";

export function desiredTemplate(declaration: Declaration<DiskImportSpec>, finished: boolean): Desired {
  const ignored = (finished ? declaration.hidden.ignoreChanges : [])
    .map(splitPath)
    .filter(([first]) => first === "hardware");
  const untouched = [...ignored.map((path) => path.slice(1).join(".")), ...unknownUnder(declaration, "hardware.")];
  const desired = desiredHardware(
    { ...declaration.spec.hardware, template: true },
    declaration.unknown.includes("hardware") ? [""] : untouched,
  );
  return { ...desired, storage: declaration.spec.storage };
}

/** Versioned by content, so that a new image can be made beside the old one. */
export function versionedName(base: string, key: string, attempt: number): string {
  const stem = base
    .toLowerCase()
    .replace(/[^a-z0-9.]+/g, "-")
    .replace(/\.[.-]+|-\./g, "-")
    .slice(0, 48)
    .replace(/^[.-]+|[.-]+$/g, "");
  return [stem || "image", key.slice(0, 8), ...(attempt > 1 ? [attempt] : [])].join("-");
}

/** Why the program asks for a new image, where that can be told without reading the file. */
export function reasonToMove(
  { spec, unknown }: Declaration<DiskImportSpec>,
  earlier: DiskImportSpec,
): Reason | undefined {
  const place = namesIn(placeArguments);
  const undecided = [...place, "url", "path", "smb.url", "checksum"].find((path) => overlaps(path, unknown));
  if (undecided) return notKnownYet(undecided, "may make a new image");
  const [now, before] = [spec, earlier].map((each) => ({ as: "disk", ...each }));
  const moved = place.find((path) => now?.[path] !== before?.[path]);
  return moved && because(moved, `${moved} has changed`);
}

/** The argument about the content that has changed, if one has. */
export function changedOrigin(spec: DiskImportSpec, earlier: DiskImportSpec): string | undefined {
  return namesIn(contentArguments).find((path) => !isDeepStrictEqual(spec[path], earlier[path]));
}
