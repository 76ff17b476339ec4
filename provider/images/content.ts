import { SteadyError } from "../errors";
import { archiveOf, drain, imageInTar, imageInZip, type Member, surveyTarFile } from "./archives";
import { compressionOf, decompress, SIGNATURE_LENGTH } from "./compression";
import { checkedToEnd, inspect, requireLengthWithinLimit } from "./formats/inspect";
import { SECTOR } from "./formats/layout";
import { isWholeDisk } from "./formats/vhd";
import { Lookahead } from "./lookahead";
import { BadImage, describeOrigin, naming } from "./origin";
import { progressMeter } from "./progress";
import { openPublished, type PublishedFile } from "./published";
import { ScratchFile } from "./scratch-file";
import type {
  Compression,
  Digest,
  ImageContent,
  ImageContext,
  ImageKind,
  ImageOrigin,
  OpenImage,
  ProbedImage,
  SpooledImage,
} from "./types";

/** A file with its compression undone. */
interface Unpacked {
  plain: Lookahead;
  compression?: Compression;
  /** Unknown if it was compressed. */
  length?: number;
}

/** One reading of an image, from the published file to checked, unpacked bytes. */
class Pass {
  private readonly stages: Lookahead[] = [];
  private readonly report: () => void;
  private member?: Member;
  private consumed = 0;
  private consumedOfZip = 0;
  private closed = false;

  constructor(
    private readonly origin: ImageOrigin,
    private readonly wanted: ImageKind,
    readonly published: PublishedFile,
    context: ImageContext,
  ) {
    const meter = progressMeter(context, "url" in origin ? "downloading" : "reading", published.length);
    this.report = () => meter(Math.max(this.consumed, this.consumedOfZip));
  }

  async begin(): Promise<ProbedImage & OpenImage> {
    try {
      const { length: publishedLength, chunks } = this.published;
      requireLengthWithinLimit(publishedLength ?? 0);
      const file = await this.unpack(
        counted(chunks, (count) => (this.consumed += count)),
        publishedLength,
      );
      const archive = archiveOf(await file.plain.read(0, SECTOR));
      this.member = archive && (archive === "tar" ? await this.openTar(file) : await this.openZip(file));
      const image = this.member ? await this.unpack(this.member.bytes(), this.member.size) : file;
      const layout = await inspect(image.plain, this.wanted);
      if (image.length !== undefined) layout.requireLength?.(image.length);

      const { format } = layout;
      const mayLoseTrailer = layout.trailerLength && !isWholeDisk(image.length ?? 0);
      const length = mayLoseTrailer ? undefined : image.length;
      const virtualSize = format === "raw" ? length : layout.virtualSize;
      const bytes = this.deliver(checkedToEnd(layout, image.plain.fromStart()));
      return { compression: file.compression, archive, format, virtualSize, length, bytes };
    } catch (error) {
      throw await this.fail(error);
    }
  }

  private async unpack(chunks: AsyncIterable<Buffer>, length?: number): Promise<Unpacked> {
    const packed = this.stage(chunks);
    const compression = compressionOf(await packed.read(0, SIGNATURE_LENGTH));
    if (!compression) return { plain: packed, length };
    return { plain: this.stage(decompress(compression, packed.fromStart())), compression };
  }

  private async openTar({ plain, compression }: Unpacked): Promise<Member> {
    if ("path" in this.origin && !compression) await surveyTarFile(this.origin.path, this.wanted);
    return imageInTar(plain.fromStart(), this.wanted);
  }

  /** A zip lists its entries at its end, so it is read from a file. Its checksum takes a reading of its own. */
  private async openZip({ plain, compression }: Unpacked): Promise<Member> {
    if (compression)
      throw new BadImage("is a zip archive that is compressed again. Unpack it once and import the zip.");
    const { origin, published, wanted } = this;
    const readToEnd = (): Promise<void> => drain(plain.fromStart(), this.report);
    const count = (length: number): void => void (this.consumedOfZip += length);
    if ("path" in origin) return imageInZip(origin.path, wanted, count, readToEnd);
    await readToEnd();
    return imageInZip(await published.download!.path(), wanted, count, async () => {});
  }

  private stage(chunks: AsyncIterable<Buffer>): Lookahead {
    const stage = new Lookahead(chunks);
    this.stages.push(stage);
    return stage;
  }

  private async *deliver(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    try {
      for await (const chunk of chunks) {
        // Closing ends the stages early, which must not look like the end of the image.
        if (this.closed) throw this.cancelled();
        this.report();
        yield chunk;
      }
    } catch (error) {
      throw this.closed ? this.cancelled() : await this.fail(error);
    } finally {
      await this.close();
    }
  }

  private cancelled(): SteadyError {
    return new SteadyError("refused", `Reading the image ${describeOrigin(this.origin)} was cancelled.`);
  }

  private async fail(error: unknown): Promise<unknown> {
    this.published.download?.distrust();
    await this.close();
    return naming(this.origin, this.member?.naming(error) ?? error);
  }

  async close(): Promise<void> {
    if (this.closed) return;
    this.closed = true;
    for (const stage of this.stages) stage.close();
    await this.published.download?.leave();
  }
}

async function* counted(chunks: AsyncIterable<Buffer>, count: (length: number) => void): AsyncGenerator<Buffer> {
  for await (const chunk of chunks) {
    count(chunk.length);
    yield chunk;
  }
}

export function imageContent(
  origin: ImageOrigin,
  checksum: Digest | undefined,
  context: ImageContext,
  as: ImageKind = "disk",
): ImageContent {
  const passes: Pass[] = [];
  const copies: ScratchFile[] = [];
  let probed: ProbedImage | undefined;
  let spooled: SpooledImage | undefined;

  async function begin(): Promise<{ pass: Pass; image: ProbedImage & OpenImage }> {
    const published = await openPublished(origin, checksum, context.clock).catch((error: unknown) => {
      throw naming(origin, error);
    });
    const pass = new Pass(origin, as, published, context);
    passes.push(pass);
    return { pass, image: await pass.begin() };
  }

  async function probe(): Promise<ProbedImage> {
    const { pass, image } = await begin();
    await pass.close();
    const { compression, archive, format, virtualSize } = image;
    return { compression, ...(archive && { archive }), format, virtualSize };
  }

  async function open(): Promise<OpenImage> {
    const { format, virtualSize, length, bytes } = (await begin()).image;
    return { format, virtualSize, length, bytes };
  }

  async function spool(): Promise<SpooledImage> {
    const { pass, image } = await begin();
    const { compression, archive, format, virtualSize, bytes } = image;
    if ("path" in origin && !compression && !archive) {
      let length = 0;
      for await (const chunk of bytes) length += chunk.length;
      const unchanged = length === pass.published.length;
      if (unchanged) return { format, virtualSize: virtualSize ?? length, length, path: origin.path };
      return copyOf(await open());
    }
    return copyOf(image);
  }

  async function copyOf({ format, virtualSize, bytes }: OpenImage): Promise<SpooledImage> {
    const copy = await ScratchFile.create();
    copies.push(copy);
    for await (const chunk of bytes) await copy.append(chunk);
    return { format, virtualSize: virtualSize ?? copy.length, length: copy.length, path: copy.path };
  }

  async function release(): Promise<void> {
    spooled = undefined;
    for (const pass of passes.splice(0)) {
      await pass.close();
      await pass.published.download?.hangUpIfIdle();
    }
    for (const copy of copies.splice(0)) await copy.discard();
  }

  return {
    origin,
    checksum,
    probe: async () => (probed ??= await probe()),
    open,
    spool: async () => (spooled ??= await spool()),
    release,
  };
}
