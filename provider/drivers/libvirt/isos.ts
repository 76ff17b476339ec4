import type { ImageContent } from "../../images";
import { broken, refuseIfAny } from "../../schema/problem";
import type { ImagePlace } from "../contract";
import type { IsoDriver, StoredIso } from "../iso-contract";
import type { Host } from "./host";
import { NO_NODE } from "./images";
import { rules } from "./rules";
import { DEFAULT_POOL } from "./storage";

export class Isos implements IsoDriver {
  constructor(private readonly host: Host) {}

  async choosePlace({ name, storage = DEFAULT_POOL, node }: ImagePlace): Promise<ImagePlace> {
    const unusable = await this.host.storage.unusable(storage);
    refuseIfAny(
      broken([
        [unusable, "storage", unusable ?? ""],
        [node, "node", NO_NODE],
      ]),
    );
    return { name, storage };
  }

  async find(place: ImagePlace): Promise<StoredIso | undefined> {
    const volume = await this.host.storage.find(rules.isoName(place));
    return volume && { size: volume.file.length };
  }

  async import(place: ImagePlace, content: ImageContent): Promise<void> {
    const { storage } = this.host;
    const { extentsOf } = await import("../../images/index.js");
    const { bytes } = await content.open();
    const id = rules.isoName(place);
    await storage.delete(id);
    await storage.create(id, { format: "raw", size: 0 });
    await storage.upload(id, extentsOf(bytes));
  }

  async usersOf(place: ImagePlace): Promise<string[]> {
    return (await this.host.usage.afresh()).usersOf([rules.isoName(place)]);
  }

  delete(place: ImagePlace): Promise<void> {
    return this.host.storage.delete(rules.isoName(place));
  }
}
