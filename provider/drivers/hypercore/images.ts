import { createReadStream } from "node:fs";
import { SteadyError } from "../../errors";
import type { ImageContent, SpooledImage } from "../../images";
import type { SmbSpec } from "../../schema/disk-import";
import type { Problem } from "../../schema/problem";
import { MIB } from "../../schema/scalars";
import { HOUR, NotYet } from "../../time";
import type { ImageDriver, ImagePlace, NewImage, Reporter, StoredImage } from "../contract";
import type { Change } from "../model";
import { blankDomain, blankVm, createDomain } from "./create";
import { NO_STORAGE } from "./device-settings";
import { dataDisks } from "./devices";
import { Hardware } from "./hardware";
import { fieldsFor, notesOf, withRecord } from "./notes";
import { rules } from "./rules";
import type { Site } from "./site";
import { validate } from "./validate";
import type { Domain, VirtualDisk } from "./wire";

export const FIRST_WITH_UPLOADS = "9.2.10";
export const NO_IMAGE_NODE = "has no meaning on HyperCore, where all nodes share an image";
const TRANSFER_TIMEOUT = 24 * HOUR;
/** A VM has to have some. */
const DEFAULT_MEMORY = 1024 * MIB;

/** An image is a template VM. An upload passes through a virtual disk, which is named after that VM. */
export class Images implements ImageDriver {
  readonly asTemplates = true;

  constructor(private readonly site: Site) {}

  async validate({ storage, node, from, settings }: NewImage): Promise<Problem[]> {
    const problems: Problem[] = [];
    if (storage) problems.push({ path: "storage", message: NO_STORAGE });
    if (node) problems.push({ path: "node", message: NO_IMAGE_NODE });
    if ("content" in from && !(await this.site.isAtLeast(FIRST_WITH_UPLOADS))) {
      const message = `takes uploaded images only from version ${FIRST_WITH_UPLOADS}. Update it, or use smb`;
      problems.push({ path: "hypervisor", message });
    }

    const blank = await this.site.describe(await blankDomain(this.site));
    const changes = Object.entries(settings).map(([key, to]): Change => ({ kind: "setting", key, to }));
    const refusals = changes.flatMap((change): Problem[] => {
      // An exported VM brings firmware of its own, which isn't known yet.
      const effect = "content" in from ? rules.classify(change, blank, changes) : undefined;
      return effect?.when === "never" && "key" in change ? [{ path: change.key, message: effect.reason }] : [];
    });
    const hardware = [...refusals, ...(await validate(this.site, blank, changes))];
    return [...problems, ...hardware.map(({ path, message }) => ({ path: `hardware.${path}`, message }))];
  }

  async find({ name }: ImagePlace, options?: { afterCreations?: Reporter }): Promise<StoredImage | undefined> {
    const holders = (await this.site.find(name, options)).map(toImage);
    return holders.find(({ record }) => record) ?? holders[0];
  }

  async observe(id: string): Promise<StoredImage | undefined> {
    const domain = await this.site.get(id);
    return domain && toImage(domain);
  }

  async import(request: NewImage, unfinished: StoredImage | undefined, reporter: Reporter): Promise<StoredImage> {
    if (unfinished) await this.delete(unfinished);
    const { from } = request;
    const vm = await ("smb" in from
      ? this.site.api.slowWork.run(() => this.fromShare(request, from.smb, reporter))
      : this.fromFile(request, from.content, reporter));
    return toImage(await this.site.current(vm));
  }

  writeRecord({ id }: StoredImage, record: string): Promise<void> {
    return this.site.patch({ uuid: id }, "write the image's record", (domain) => withRecord(domain, record));
  }

  /** Nothing can depend on it: clones share blocks with their source, but outlive it. */
  async delete({ id }: Pick<StoredImage, "id">): Promise<void> {
    await this.deleteUploads(id);
    await this.site.delete({ uuid: id });
  }

  private fromShare({ name, record }: NewImage, smb: SmbSpec, { progress }: Reporter): Promise<{ uuid: string }> {
    const { description } = fieldsFor({ description: "", record, template: false });
    const source = { pathURI: shareUri(smb), definitionFileName: smb.definitionFile };
    return createDomain(this.site, record, {
      what: `import ${smb.url}`,
      path: "/VirDomain/import",
      body: { source, template: { name, description } },
      secrets: [smb.password ?? ""],
      timeout: TRANSFER_TIMEOUT,
      progress,
    });
  }

  /** The VM comes first, because its record lets a later run find what a killed run left. */
  private async fromFile(request: NewImage, content: ImageContent, reporter: Reporter): Promise<{ uuid: string }> {
    const { name, record, settings, bootDisk } = request;
    const file = await content.spool();
    const fields = { name, mem: DEFAULT_MEMORY, ...fieldsFor({ description: "", record, template: true }) };
    const vm = await createDomain(this.site, record, blankVm(fields, settings, await blankDomain(this.site)));
    try {
      const { uuid, capacityBytes } = await this.site.api.slowWork.run(() => this.upload(vm.uuid, file, reporter));
      const hardware = new Hardware(this.site, vm);
      const place = bootDisk?.bus === "ide" ? { bus: "ide", slot: 0 } : { bus: "virtio", slot: bootDisk?.slot ?? 0 };
      await hardware.addDisk({ ...place, size: capacityBytes, settings: {} }, undefined, { image: uuid });
      await hardware.ensureBootOrder();
      await this.deleteUploads(vm.uuid);
      return vm;
    } catch (error) {
      // If this fails too, the record lets the next attempt clear up.
      await this.delete({ id: vm.uuid }).catch(() => {});
      throw error;
    }
  }

  private async upload(vmUuid: string, file: SpooledImage, { progress }: Reporter): Promise<VirtualDisk> {
    const { api } = this.site;
    // The extension tells the cluster the format.
    const name = `${uploadStem(vmUuid)}.${file.format === "raw" ? "img" : file.format}`;
    progress("uploading");
    await api.write({
      what: "take the image",
      role: "VM Create/Edit",
      method: "PUT",
      path: `/VirtualDisk/upload?filename=${name}&filesize=${file.length}`,
      upload: { stream: () => createReadStream(file.path), length: file.length },
      isDone: async () => (await this.uploads(vmUuid)).some((disk) => !disk.name.startsWith("uploading-")),
      // A broken upload leaves a partial file with the same name, so another try starts from the beginning.
      retry: false,
      timeout: TRANSFER_TIMEOUT,
      progress,
    });

    // The task ends before the conversion does. Only the name tells when that is over.
    return api.tasks.poll("the image's conversion", { timeout: TRANSFER_TIMEOUT, progress }, async () => {
      const [disk] = await this.uploads(vmUuid);
      if (disk) return disk.name === name ? disk : new NotYet(`it is still ${disk.name.split("-")[0]}`);
      throw new SteadyError("refused", `${api.label} dropped the image while converting it. Its own log may say why.`);
    });
  }

  private async uploads(vmUuid: string): Promise<VirtualDisk[]> {
    return (await this.site.api.list("VirtualDisk")).filter(({ name }) => name.includes(uploadStem(vmUuid)));
  }

  private async deleteUploads(vmUuid: string): Promise<void> {
    const { api } = this.site;
    for (const { uuid } of await this.uploads(vmUuid)) {
      const isDone = async (): Promise<boolean> => !(await api.get("VirtualDisk", uuid));
      const path = `/VirtualDisk/${uuid}`;
      await api.write({ what: "delete the uploaded file", role: "VM Create/Edit", method: "DELETE", path, isDone });
    }
  }
}

function uploadStem(vmUuid: string): string {
  return `steadyvm-${vmUuid}`;
}

function toImage(domain: Domain): StoredImage {
  const { uuid, name } = domain;
  const size = dataDisks(domain)[0]?.capacity ?? 0;
  return { id: uuid, name, size, record: notesOf(domain).record, vm: { uuid, vmId: uuid } };
}

function shareUri({ url, domain, username, password }: SmbSpec): string {
  if (!username) return url;
  const encode = encodeURIComponent;
  const login = `${domain ? `${encode(domain)};` : ""}${encode(username)}${password ? `:${encode(password)}` : ""}`;
  return `smb://${login}@${url.slice("smb://".length)}`;
}
