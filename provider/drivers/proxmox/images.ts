import type { Problem } from "../../schema/problem";
import type { ImageDriver, ImagePlace, NewImage, NewVm, Reporter, StoredImage } from "../contract";
import { diskAddress, nameOf, type SettingChange, type VmRef } from "../model";
import { makeBlank } from "./allocate";
import type { Cluster } from "./cluster";
import { draft, identityOf } from "./create";
import { destroy, validateDestroy } from "./destroy";
import { printBoot, printDisk } from "./devices";
import { retryWhileBusy, writeRecord } from "./editor";
import { refusal } from "./failures";
import { filesNamed, noStorageFor, removeFiles } from "./files";
import { find, observe, type ProxmoxVm } from "./observe";
import { rules } from "./rules";
import { writeSettings } from "./settings";
import { formatForCopy } from "./sources";
import { validate } from "./validate";

function stagedFileName({ uuid }: VmRef): string {
  return `steadyvm-${uuid}`;
}

/** A VM's id is reused, so an image's has the UUID as well. */
function imageOf(vm: ProxmoxVm): StoredImage {
  const { uuid, vmId, record, stored } = vm;
  const storage = stored.disks[0]?.settings.storage as string | undefined;
  return {
    id: `${vmId}/${uuid}`,
    name: nameOf(vm),
    storage,
    size: stored.disks[0]?.size ?? 0,
    record,
    vm: { uuid, vmId },
  };
}

/** An image is a template. It is imported into an ordinary VM, because only a conversion makes base volumes. */
export class Images implements ImageDriver {
  readonly asTemplates = true;

  constructor(private readonly cluster: Cluster) {}

  async validate(request: NewImage): Promise<Problem[]> {
    const { cluster } = this;
    if ("smb" in request.from)
      return [{ path: "smb", message: "is for HyperCore's exports. On Proxmox, give url or path" }];
    const { blank, node, storage } = await this.plan(request);
    // A declared id is not checked, because the previous version of the image may still have it.
    const { "proxmox.vmId": _vmId, ...settings } = request.settings;
    const vm = await draft(cluster, { ...blank, storage, settings: { ...settings, node } });
    const changes = Object.entries(settings).map(([key, to]): SettingChange => ({ kind: "setting", key, to }));
    const refused = changes.flatMap((change) => {
      const effect = rules.classify(change, vm, changes);
      return effect.when === "never" ? [{ path: change.key, message: effect.reason }] : [];
    });
    const hardware = [...refused, ...(await validate(cluster, vm, changes))];
    const staging =
      (await cluster.storagesFor(node, "import")).length > 0 ? [] : [await noStorageFor(cluster, node, "import")];
    return [
      ...hardware.map(({ path, message }) => ({ path: `hardware.${path}`, message })),
      ...staging.map((message) => ({ path: "node", message })),
    ];
  }

  async find({ name }: ImagePlace, options?: { afterCreations?: Reporter }): Promise<StoredImage | undefined> {
    const holders = await find(this.cluster, name, options);
    const vm = holders.find(({ record }) => record) ?? holders[0];
    return vm && imageOf(vm);
  }

  async observe(id: string): Promise<StoredImage | undefined> {
    const [vmId = "", uuid = ""] = id.split("/");
    const vm = await observe(this.cluster, { vmId, uuid });
    return vm && imageOf(vm);
  }

  async import(request: NewImage, unfinished: StoredImage | undefined, reporter: Reporter): Promise<StoredImage> {
    const { cluster } = this;
    if (!("content" in request.from)) throw refusal("smb: is for HyperCore's exports.");
    const { content } = request.from;
    await content.probe();
    if (unfinished) await this.delete(unfinished, reporter);

    const { blank, node, storage } = await this.plan(request);
    const { cores, memory } = request.settings;
    // The VM comes first, so that whatever a killed run leaves can be found through it.
    const editor = await makeBlank(
      cluster,
      node,
      identityOf(blank),
      writeSettings({ cores, ...(memory && { memory }) }, {}),
      reporter,
    );
    const { vm } = editor;
    try {
      const { stage } = await import("./staging.js");
      const file = await stage(cluster, node, stagedFileName(vm), content, reporter);
      const { bus = "scsi", slot = 0, settings = {} } = request.bootDisk ?? {};
      const disk = { bus, slot, size: 0, settings };
      const format = settings["proxmox.format"] ?? (await formatForCopy(cluster, node, file, storage));
      const drive = printDisk(disk, `${storage}:0,import-from=${file}${format ? `,format=${String(format)}` : ""}`);
      await editor.write({ [diskAddress(disk)]: drive, boot: printBoot([diskAddress(disk)]) });
      await removeFiles(cluster, node, [file]);
      return imageOf(await this.existing(vm));
    } catch (error) {
      await this.remove(vm, reporter).catch(() => {});
      throw error;
    }
  }

  async writeRecord(image: StoredImage, record: string): Promise<void> {
    await writeRecord(this.cluster, await retryWhileBusy(this.cluster, () => this.existing(image.vm)), record);
  }

  async delete({ vm }: StoredImage, reporter: Reporter): Promise<void> {
    if (vm) await this.remove(vm, reporter);
  }

  private remove(ref: VmRef, reporter: Reporter): Promise<void> {
    const { cluster } = this;
    return retryWhileBusy(cluster, async () => {
      const seen = await observe(cluster, ref);
      if (!seen) return;
      await cluster.tasks.idle(seen, reporter);
      const vm = await this.existing(ref);
      const obstacle = await validateDestroy(cluster, vm, vm.stored.disks);
      if (obstacle) throw refusal(`${obstacle} The image is untouched.`);
      if (!vm.stored.settings.template) await this.removeStaged(vm);
      await destroy(cluster, vm, vm.stored.disks, reporter);
    });
  }

  /** A transfer that an earlier attempt began may still be running, and its file appears only at its end. */
  private async removeStaged(vm: ProxmoxVm): Promise<void> {
    const { cluster } = this;
    const active = await cluster.tasks.list(vm.node, { source: "active" });
    const transfers = active.filter(({ type, upid }) => type === "imgcopy" || upid.includes(stagedFileName(vm)));
    for (const { upid } of transfers) await cluster.tasks.finish(upid, { what: "an earlier transfer" }).catch(() => {});
    await removeFiles(cluster, vm.node, await filesNamed(cluster, vm.node, "import", stagedFileName(vm)));
  }

  private async existing(ref: VmRef | undefined): Promise<ProxmoxVm> {
    const vm = ref && (await observe(this.cluster, ref));
    if (!vm) throw refusal("Someone deleted its template meanwhile.");
    return vm;
  }

  private async plan(
    request: NewImage,
  ): Promise<{ blank: Pick<NewVm, "name" | "record" | "settings">; node: string; storage: string }> {
    const { name, record, settings, bootDisk } = request;
    const node = request.node ?? (await this.cluster.defaultNode());
    const storage = String(bootDisk?.settings?.storage ?? request.storage ?? (await this.cluster.defaultStorage(node)));
    return { blank: { name, record, settings }, node, storage };
  }
}
