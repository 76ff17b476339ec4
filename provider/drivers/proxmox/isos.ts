import type { ImageContent } from "../../images";
import { refuseIfAny } from "../../schema/problem";
import type { ImagePlace, Reporter } from "../contract";
import type { IsoDriver, StoredIso } from "../iso-contract";
import { route } from "./api";
import type { Cluster } from "./cluster";
import { noStorageFor, removeFiles, storageForFile } from "./files";
import { rules } from "./rules";
import { otherUsers } from "./usage";
import { nodeProblem } from "./validate";

export class Isos implements IsoDriver {
  constructor(private readonly cluster: Cluster) {}

  async choosePlace(wanted: ImagePlace): Promise<ImagePlace> {
    const { cluster } = this;
    const node = wanted.node ?? (await cluster.defaultNode());
    const unusable = await nodeProblem(cluster, node);
    if (unusable) refuseIfAny([{ path: "node", message: unusable }]);
    const names = (await cluster.storagesFor(node, "iso")).map(({ storage }) => storage);
    if (names.length === 0) refuseIfAny([{ path: "node", message: await noStorageFor(cluster, node, "iso") }]);
    if (wanted.storage && !names.includes(wanted.storage))
      refuseIfAny([
        {
          path: "storage",
          message: `${node} has no storage "${wanted.storage}" that takes ISOs. It sees ${names.join(", ")}`,
        },
      ]);
    return { ...wanted, node, storage: wanted.storage ?? (await storageForFile(cluster, node, "iso")) };
  }

  async find(place: ImagePlace): Promise<StoredIso | undefined> {
    const { node = "", storage = "" } = place;
    const rows = await this.cluster.isosOn(route`/nodes/${node}/storage/${storage}/content`).fresh();
    const found = rows.find(({ volid }) => volid === rules.isoName(place));
    return found && { size: found.size ?? 0 };
  }

  async import(place: ImagePlace, content: ImageContent, reporter: Reporter): Promise<void> {
    const { node = "", storage = "", name } = place;
    // The node's own download would not overwrite it.
    await this.delete(place);
    const { stageIso } = await import("./staging.js");
    await stageIso({ cluster: this.cluster, node, storage, name: `${name}.iso`, kind: "iso", content, reporter });
  }

  usersOf(place: ImagePlace): Promise<string[]> {
    // What was read earlier in this run may be from before someone put it into a drive.
    this.cluster.forgetHoldings();
    return otherUsers(this.cluster, { node: "", vmId: "" }, [rules.isoName(place)]);
  }

  async delete(place: ImagePlace): Promise<void> {
    const { tasks } = this.cluster;
    const { node = "", name } = place;
    // The file of a transfer that is still running appears only at its end.
    const active = await tasks.list(node, { source: "active" });
    const transfers = active.filter(({ type, upid }) => type === "imgcopy" || upid.includes(name));
    for (const { upid } of transfers) await tasks.finish(upid, { what: "an earlier transfer" }).catch(() => {});
    if (await this.find(place)) await removeFiles(this.cluster, node, [rules.isoName(place)]);
  }
}
