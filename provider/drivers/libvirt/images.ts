import { createHash } from "node:crypto";
import { crc32 } from "node:zlib";
import { SteadyError } from "../../errors";
import type { Extent, ImageContent } from "../../images";
import type { Problem } from "../../schema/problem";
import type { ImageDriver, ImagePlace, NewImage, Reporter, StoredImage } from "../contract";
import type { Host } from "./host";
import { Code, hasCode, ignoring } from "./rpc/errors";
import { Procedure } from "./rpc/procedures";
import { formatUuid, text, u32, uuid } from "./rpc/xdr";
import { DEFAULT_POOL, poolOf, type Volume } from "./storage";
import { add, parseXml, read, serialise } from "./xml";

/** Only raw and qcow2 are safe as backing files, so the host converts these formats. The values are libvirt's names. */
const CONVERTED: Record<string, string> = { vmdk: "vmdk", vhd: "vpc" };
export const NO_NODE = "has no meaning on libvirt, which has one host for each hypervisor";
const NO_SMB = "has no meaning on libvirt: use url or path";
const STAMP = /\((\d+ bytes, written at [\d.]+)\): \S+$/;
const CRC = /, CRC-32 (\d+)(?: \([^()]*\))?: \S+$/;

interface Label {
  record?: string;
  /** What its file was like once it was whole. Nothing should write to it after that. */
  stamp?: string;
  /** Of the bytes that were imported. It outlives the file, and shows whether a lost image comes back the same. */
  crc?: string;
}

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
    if (node) problems.push({ path: "node", message: NO_NODE });
    if ("smb" in from) problems.push({ path: "smb", message: NO_SMB });
    else if ("path" in from.content.origin) await from.content.probe();
    return problems;
  }

  find(place: ImagePlace): Promise<StoredImage | undefined> {
    return this.observe(idOf(place));
  }

  async observe(id: string): Promise<StoredImage | undefined> {
    const { storage } = this.host;
    const inStoppedPool = async (error: unknown): Promise<never> => {
      if (!hasCode(error, Code.wrongState)) throw error;
      const advice = this.host.advice.start({ kind: "pool", name: poolOf(id) });
      throw new SteadyError("refused", `Its pool ${JSON.stringify(poolOf(id))} is not active. To start it, ${advice}.`);
    };
    const [volume, label] = await Promise.all([storage.find(id).catch(inStoppedPool), this.labelOf(id)]);
    if (!volume) return undefined;
    const image = { id, name: id.slice(poolOf(id).length + 1), storage: poolOf(id), size: volume.size };
    const isAltered = label.stamp !== undefined && label.stamp !== stampOf(volume);
    return { ...image, record: label.record, ...(isAltered && { altered: describeAlteration(volume) }) };
  }

  async import(request: NewImage, _unfinished: StoredImage | undefined, reporter: Reporter): Promise<StoredImage> {
    const id = idOf(request);
    if (!("content" in request.from)) throw new SteadyError("refused", `smb: ${NO_SMB}.`);
    const { content } = request.from;
    const earlier = await this.labelOf(id);
    // A later run may have taken the name over, and its work stays.
    const isStillOurs = async (): Promise<boolean> => (await this.labelOf(id)).record === request.record;
    await this.setLabel(id, { record: request.record, crc: earlier.crc });
    try {
      await this.erase(id);
      const crc = await this.store(id, content, reporter);
      if (earlier.crc && crc !== earlier.crc) await this.refuseAsBase(id);
      if (await isStillOurs()) await this.setLabel(id, { record: request.record, crc });
      return (await this.observe(id))!;
    } catch (error) {
      const undo = (): Promise<void> =>
        earlier.crc ? this.erase(id).then(() => this.setLabel(id, earlier)) : this.remove(id);
      const cleanUp = async (): Promise<unknown> => (await isStillOurs()) && undo();
      await cleanUp().catch(() => {});
      throw error;
    }
  }

  /** The first record after the import also stamps the image. So does the next one on an image of release 0.1.0. */
  async writeRecord({ id }: StoredImage, record: string): Promise<void> {
    const [volume, { stamp, crc }] = await Promise.all([this.host.storage.find(id), this.labelOf(id)]);
    await this.setLabel(id, { record, crc, stamp: stamp ?? (volume && stampOf(volume)) });
  }

  async delete(image: StoredImage): Promise<void> {
    const users = (await this.host.usage.afresh()).usersOf([image.id]);
    if (users.length === 0) return this.remove(image.id);
    const named = users.slice(0, 10).join(", ");
    throw new SteadyError("refused", `It is kept, because these depend on it: ${named}. Delete or reimage them first.`);
  }

  /** An overlay holds only what differs from its base, so other bytes under it would corrupt it in silence. */
  private async refuseAsBase(id: string): Promise<void> {
    const users = (await this.host.usage.afresh()).usersOf([id]);
    if (users.length === 0) return;
    const cause = `Its source no longer gives the bytes that ${users.slice(0, 10).join(", ")} was built on`;
    throw new SteadyError("refused", `${cause}. Restore ${id} from a backup, or give another URL to reimage its VMs.`);
  }

  /** Gives the CRC-32 of what it was given. */
  private async store(id: string, content: ImageContent, reporter: Reporter): Promise<string> {
    const { storage } = this.host;
    const { extentsOf, unpackVhdx } = await import("../../images/index.js");
    const opened = await content.open();
    let crc = 0;
    async function* summed<Part extends Buffer | Extent>(parts: AsyncIterable<Part>): AsyncGenerator<Part> {
      for await (const part of parts) {
        const data = Buffer.isBuffer(part) ? part : "data" in part && part.data;
        if (data && data.length > 0) crc = crc32(data, crc);
        yield part;
      }
    }
    // libvirt knows no VHDX, so that one is turned into a raw disk here, from a file because its blocks are in any order.
    const extents =
      opened.format === "vhdx" ? summed(unpackVhdx(await content.spool())) : extentsOf(summed(opened.bytes));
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
    if (target !== id) {
      reporter.progress("converting to qcow2");
      await storage.copy(uploaded, id, "qcow2");
      await storage.delete(target);
    }
    return String(crc);
  }

  private async erase(id: string): Promise<void> {
    for (const each of [`${id}.upload`, id]) await this.host.storage.delete(each);
  }

  private async remove(id: string): Promise<void> {
    await this.erase(id);
    await this.host.client.call(Procedure.undefineSecret, secretFor(id)).catch(ignoring(Code.noSecret));
  }

  private async labelOf(id: string): Promise<Label> {
    const reply = await this.host.client
      .call(Procedure.secretXml, secretFor(id), u32(0))
      .catch(ignoring(Code.noSecret));
    const description = reply && read(parseXml(reply.text()), "description");
    const [stamp, crc] = [STAMP, CRC].map((pattern) => pattern.exec(description ?? "")?.[1]);
    return { record: description?.split(" ").at(-1), stamp, crc };
  }

  private async setLabel(id: string, { record, stamp, crc }: Label): Promise<void> {
    const secret = parseXml('<secret ephemeral="no" private="yes"/>');
    add(secret, "uuid", {}, secretId(id));
    const facts = `${crc ? `, CRC-32 ${crc}` : ""}${stamp ? ` (${stamp})` : ""}`;
    add(secret, "description", {}, `pulumi-steadyvm's record of the image ${id}${facts}: ${record}`);
    await this.host.client.call(Procedure.defineSecret, text(serialise(secret)), u32(0));
  }
}

function stampOf({ file }: Volume): string {
  return `${file.length} bytes, written at ${file.written}`;
}

function describeAlteration({ file }: Volume): string {
  return `its file has been altered since its import, last at ${new Date(Number(file.written) * 1000).toISOString()}`;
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
