import type { ImageContent } from "../../images";
import { createReadStream } from "node:fs";
import { SteadyError } from "../../errors";
import { broken, refuseIfAny } from "../../schema/problem";
import type { ImagePlace, Reporter } from "../contract";
import type { IsoDriver, StoredIso } from "../iso-contract";
import { NO_STORAGE } from "./device-settings";
import { NO_IMAGE_NODE } from "./images";
import { rules } from "./rules";
import type { Site } from "./site";
import type { Domain, Iso } from "./wire";

const role = "VM Create/Edit";

export class Isos implements IsoDriver {
  constructor(private readonly site: Site) {}

  async choosePlace({ name, storage, node }: ImagePlace): Promise<ImagePlace> {
    refuseIfAny(
      broken([
        [storage, "storage", NO_STORAGE],
        [node, "node", NO_IMAGE_NODE],
      ]),
    );
    return { name };
  }

  async find(place: ImagePlace): Promise<StoredIso | undefined> {
    const iso = await this.entry(place);
    return iso?.readyForInsert ? { size: iso.size } : undefined;
  }

  /** The cluster makes room for an ISO, takes its data, and is then told that it is whole. */
  async import(place: ImagePlace, content: ImageContent, { progress }: Reporter): Promise<void> {
    const { api } = this.site;
    const { path: file, length } = await content.spool();
    await this.delete(place);
    const body = { name: rules.isoName(place), size: length, readyForInsert: false };
    const exists = async (): Promise<boolean> => Boolean(await this.entry(place));
    await api.write({ what: "make room for the ISO", role, method: "POST", path: "/ISO", body, isDone: exists });
    const iso = await this.entry(place);
    if (!iso) throw new SteadyError("busy", `${api.label} doesn't list the ISO that it has just made.`);

    progress("uploading");
    const path = `/ISO/${iso.uuid}`;
    const upload = { stream: () => createReadStream(file), length };
    // Nothing shows whether all the data has arrived, so after a lost reply the import begins again.
    const unsure = { isDone: async () => false, acceptanceSuffices: true, retry: false };
    await api.slowWork.run(() =>
      api.write({ what: "take the ISO", role, method: "PUT", path: `${path}/data`, upload, ...unsure }),
    );
    const isDone = async (): Promise<boolean> => Boolean(await this.find(place));
    await api.write({ what: "finish the ISO", role, method: "PATCH", path, body: { readyForInsert: true }, isDone });
  }

  async usersOf(place: ImagePlace): Promise<string[]> {
    const { api } = this.site;
    const [iso, domains, snapshots] = await Promise.all([
      this.entry(place),
      this.site.all(),
      api.list("VirDomainSnapshot"),
    ]);
    const holdsIt = ({ blockDevs }: Pick<Domain, "blockDevs">): boolean =>
      blockDevs.some(({ path }) => iso && path === iso.path);
    const vm = (uuid: string): string =>
      `VM ${JSON.stringify(domains.find((each) => each.uuid === uuid)?.name ?? uuid)}`;
    return [
      ...domains.filter(holdsIt).map(({ uuid }) => vm(uuid)),
      ...snapshots
        .filter(({ domain }) => holdsIt(domain))
        .map(({ label, domainUUID }) => `snapshot ${JSON.stringify(label)} of ${vm(domainUUID)}`),
    ];
  }

  async delete(place: ImagePlace): Promise<void> {
    const iso = await this.entry(place);
    const isDone = async (): Promise<boolean> => !(await this.entry(place));
    if (iso)
      await this.site.api.write({ what: "delete the ISO", role, method: "DELETE", path: `/ISO/${iso.uuid}`, isDone });
  }

  private async entry(place: ImagePlace): Promise<Iso | undefined> {
    return (await this.site.api.list("ISO")).find(({ name }) => name === rules.isoName(place));
  }
}
