import { createHash } from "node:crypto";
import { SteadyError } from "../../errors";
import type { ImageContent } from "../../images";
import type { Problem } from "../../schema/problem";
import type { ImageDriver, ImagePlace, NewImage, Reporter, StoredImage } from "../contract";
import type { Host } from "./host";
import { Code, ignoring } from "./rpc/errors";
import { Procedure } from "./rpc/procedures";
import { formatUuid, text, u32, uuid } from "./rpc/xdr";
import { DEFAULT_POOL, poolOf } from "./storage";
import { add, parseXml, read, serialise } from "./xml";

/** Only raw and qcow2 are safe as backing files, so the host converts these formats. The values are libvirt's names. */
const CONVERTED: Record<string, string> = { vmdk: "vmdk", vhd: "vpc" };

/**
 * Images are base volumes. A volume has no field for metadata, so its record is the description of a libvirt secret
 * that has no value: that is written in one step, and a read-only login can read it.
 */
export class Images implements ImageDriver {
  readonly asTemplates = false;

  constructor(private readonly host: Host) {}

  async validate({ storage = DEFAULT_POOL, node, from }: NewImage): Promise<Problem[]> {
    const problems: Problem[] = [];
    const unusable = await this.host.storage.unusable(storage);
    if (unusable) problems.push({ path: "storage", message: unusable });
    if (node)
      problems.push({ path: "node", message: "has no meaning on libvirt, which has one host for each hypervisor" });
    if ("smb" in from) problems.push({ path: "smb", message: "has no meaning on libvirt: use url or path" });
    else if ("path" in from.content.origin) await from.content.probe();
    return problems;
  }

  find(place: ImagePlace): Promise<StoredImage | undefined> {
    return this.observe(idOf(place));
  }

  async observe(id: string): Promise<StoredImage | undefined> {
    const [volume, record] = await Promise.all([this.host.storage.find(id), this.recordOf(id)]);
    return volume && { id, name: id.slice(poolOf(id).length + 1), storage: poolOf(id), size: volume.size, record };
  }

  async import(request: NewImage, _unfinished: StoredImage | undefined, reporter: Reporter): Promise<StoredImage> {
    const id = idOf(request);
    const { content } = request.from as { content: ImageContent };
    await this.setRecord(id, request.record);
    try {
      await this.erase(id);
      await this.store(id, content, reporter);
      return (await this.observe(id))!;
    } catch (error) {
      // A later run may have taken the name over, and its work stays.
      const cleanUp = async (): Promise<unknown> => (await this.recordOf(id)) === request.record && this.remove(id);
      await cleanUp().catch(() => {});
      throw error;
    }
  }

  writeRecord({ id }: StoredImage, record: string): Promise<void> {
    return this.setRecord(id, record);
  }

  async delete({ id }: StoredImage): Promise<void> {
    this.host.usage.changed();
    const users = await this.host.usage.usersOf(id);
    if (users.length === 0) return this.remove(id);
    const named = users.slice(0, 10).join(", ");
    throw new SteadyError("refused", `It is kept, because these depend on it: ${named}. Delete or reimage them first.`);
  }

  private async store(id: string, content: ImageContent, reporter: Reporter): Promise<void> {
    const { storage } = this.host;
    const { extentsOf, unpackVhdx } = await import("../../images/index.js");
    const opened = await content.open();
    // libvirt knows no VHDX, so that one is turned into a raw disk here, from a file because its blocks are in any order.
    const extents = opened.format === "vhdx" ? unpackVhdx(await content.spool()) : extentsOf(opened.bytes);
    const target = opened.format in CONVERTED ? `${id}.upload` : id;
    await storage.create(target, { format: "raw", size: 0 });
    await storage.upload(target, extents);

    // A pool learns a volume's format and size only by probing it again.
    await storage.refresh(poolOf(id));
    const uploaded = await storage.find(target);
    const expected = CONVERTED[opened.format] ?? (opened.format === "qcow2" ? "qcow2" : "raw");
    if (uploaded?.format !== expected || uploaded.backing) {
      throw new SteadyError(
        "refused",
        `libvirt takes the image for ${uploaded?.format} rather than ${expected}. Convert it to qcow2 first.`,
      );
    }
    if (target === id) return;
    reporter.progress("converting to qcow2");
    await storage.copy(uploaded, id, "qcow2");
    await storage.delete(target);
  }

  private async erase(id: string): Promise<void> {
    for (const each of [`${id}.upload`, id]) await this.host.storage.delete(each);
  }

  private async remove(id: string): Promise<void> {
    await this.erase(id);
    await this.host.client.call(Procedure.undefineSecret, secretFor(id)).catch(ignoring(Code.noSecret));
  }

  private async recordOf(id: string): Promise<string | undefined> {
    const reply = await this.host.client
      .call(Procedure.secretXml, secretFor(id), u32(0))
      .catch(ignoring(Code.noSecret));
    return reply && read(parseXml(reply.text()), "description")?.split(" ").at(-1);
  }

  private async setRecord(id: string, record: string): Promise<void> {
    const secret = parseXml('<secret ephemeral="no" private="yes"/>');
    add(secret, "uuid", {}, secretId(id));
    add(secret, "description", {}, `pulumi-steadyvm's record of the image ${id}: ${record}`);
    await this.host.client.call(Procedure.defineSecret, text(serialise(secret)), u32(0));
  }
}

function idOf({ name, storage = DEFAULT_POOL }: ImagePlace): string {
  return `${storage}/${name}.img`;
}

function secretId(volume: string): string {
  return formatUuid(createHash("sha256").update(`pulumi-steadyvm ${volume}`).digest("hex"));
}

function secretFor(volume: string): Buffer {
  return Buffer.concat([uuid(secretId(volume)), u32(0), text("")]);
}
