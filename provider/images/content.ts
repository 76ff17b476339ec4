import { SteadyError } from "../errors";
import { compressionOf, decompress, SIGNATURE_LENGTH } from "./compression";
import { checkedToEnd, inspect, requireLengthWithinLimit } from "./formats/inspect";
import { isWholeDisk } from "./formats/vhd";
import { Lookahead } from "./lookahead";
import { describeOrigin, naming } from "./origin";
import { progressMeter } from "./progress";
import { openPublished, type PublishedFile } from "./published";
import { ScratchFile } from "./scratch-file";
import type { Digest, ImageContent, ImageContext, ImageOrigin, OpenImage, ProbedImage, SpooledImage } from "./types";

/** One reading of an image, from the published file to checked, unpacked bytes. */
class Pass {
  private readonly stages: Lookahead[] = [];
  private closed = false;

  constructor(
    private readonly origin: ImageOrigin,
    readonly published: PublishedFile,
    private readonly context: ImageContext,
  ) {}

  async begin(): Promise<ProbedImage & OpenImage> {
    try {
      const { length: publishedLength, chunks } = this.published;
      requireLengthWithinLimit(publishedLength ?? 0);
      let consumed = 0;
      const packed = this.stage(counted(chunks, (count) => (consumed += count)));
      const compression = compressionOf(await packed.read(0, SIGNATURE_LENGTH));
      const plain = compression ? this.stage(decompress(compression, packed.fromStart())) : packed;
      const layout = await inspect(plain);

      const { format } = layout;
      const lengthMayChange = compression || (format === "raw" && !isWholeDisk(publishedLength ?? 0));
      const length = lengthMayChange ? undefined : publishedLength;
      const virtualSize = format === "raw" ? length : layout.virtualSize;
      const bytes = this.deliver(checkedToEnd(layout, plain.fromStart()), () => consumed);
      return { compression, format, virtualSize, length, bytes };
    } catch (error) {
      throw await this.fail(error);
    }
  }

  private stage(chunks: AsyncIterable<Buffer>): Lookahead {
    const stage = new Lookahead(chunks);
    this.stages.push(stage);
    return stage;
  }

  private async *deliver(chunks: AsyncIterable<Buffer>, consumed: () => number): AsyncGenerator<Buffer> {
    const report = progressMeter(this.context, "url" in this.origin ? "downloading" : "reading", this.published.length);
    try {
      for await (const chunk of chunks) {
        // Closing ends the stages early, which must not look like the end of the image.
        if (this.closed) throw this.cancelled();
        report(consumed());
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
    return naming(this.origin, error);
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

export function imageContent(origin: ImageOrigin, checksum: Digest | undefined, context: ImageContext): ImageContent {
  const passes: Pass[] = [];
  const copies: ScratchFile[] = [];
  let probed: ProbedImage | undefined;
  let spooled: SpooledImage | undefined;

  async function begin(): Promise<{ pass: Pass; image: ProbedImage & OpenImage }> {
    const published = await openPublished(origin, checksum, context.clock).catch((error: unknown) => {
      throw naming(origin, error);
    });
    const pass = new Pass(origin, published, context);
    passes.push(pass);
    return { pass, image: await pass.begin() };
  }

  async function probe(): Promise<ProbedImage> {
    const { pass, image } = await begin();
    await pass.close();
    return { compression: image.compression, format: image.format, virtualSize: image.virtualSize };
  }

  async function open(): Promise<OpenImage> {
    const { format, virtualSize, length, bytes } = (await begin()).image;
    return { format, virtualSize, length, bytes };
  }

  async function spool(): Promise<SpooledImage> {
    const { pass, image } = await begin();
    const { compression, format, virtualSize, bytes } = image;
    if ("path" in origin && !compression) {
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
