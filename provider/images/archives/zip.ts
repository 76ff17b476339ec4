import { createReadStream } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { pipeline, Readable } from "node:stream";
import { crc32, createInflateRaw } from "node:zlib";
import {
  type Entry as ZipEntry,
  fromRandomAccessReaderPromise,
  getFileNameLowLevel,
  RandomAccessReader,
  type ZipFile,
} from "yauzl";
import { messageOf, SteadyError } from "../../errors";
import { cutOff, damaged, SNIFF_LENGTH } from "../formats/layout";
import { CHUNK } from "../limits";
import { Lookahead } from "../lookahead";
import { BadImage } from "../origin";
import { type Entry, quoted } from "./entry";

const [STORED, DEFLATE] = [0, 8];
const OTHER_METHODS: Record<number, string> = { 9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "zstd", 95: "xz" };
/** The file's Unix type, which is in the top bits of its attributes. */
const UNIX_LINK = 0xa;

/** Is told how many bytes of the zip have just been read. */
type Count = (length: number) => void;
type ReadCallback = (error: Error | null, bytesRead?: number) => void;

/** With its own reader, yauzl throws outside any promise where a damaged zip gives a position that no file can have. */
class FileReader extends RandomAccessReader {
  constructor(
    private readonly file: FileHandle,
    private readonly size: number,
  ) {
    super();
  }

  override read(buffer: Buffer, offset: number, length: number, position: number, done: ReadCallback): void {
    if (position + length > this.size) return process.nextTick(done, cutOff("zip"));
    this.file.read(buffer, offset, length, position).then(({ bytesRead }) => done(null, bytesRead), done);
  }
}

function asDamage(error: unknown): SteadyError {
  if (error instanceof SteadyError) return error;
  const message = messageOf(error);
  if (message.startsWith("multi-disk")) return new BadImage("is one part of a split zip archive. Extract the image.");
  const lacksIndex = message.startsWith("End of central directory");
  return damaged(
    "zip",
    lacksIndex ? "the list of files at its end is missing, so it may be cut off" : message.replace(/\.$/, ""),
  );
}

/** Completes "a zip archive whose entry is …". */
function obstacleIn(entry: ZipEntry): string | undefined {
  const method = entry.compressionMethod;
  if (entry.isEncrypted()) return "encrypted";
  if (method === STORED || method === DEFLATE) return undefined;
  return `compressed with ${OTHER_METHODS[method] ?? `method ${method}`}, which can't be unpacked here`;
}

async function* packedBytes(path: string, start: number, length: number, count?: Count): AsyncGenerator<Buffer> {
  if (length === 0) return;
  for await (const chunk of createReadStream(path, { start, end: start + length - 1, highWaterMark: CHUNK })) {
    count?.((chunk as Buffer).length);
    yield chunk;
  }
}

/** yauzl's own streams check no CRC, and move in pieces too small for a disk. */
async function* unpacked(entry: ZipEntry, name: string, packed: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const obstacle = obstacleIn(entry);
  if (obstacle)
    throw new BadImage(`is a zip archive whose ${quoted(name)} is ${obstacle}. Extract it and import that.`);
  const chunks: AsyncIterable<Buffer> =
    entry.compressionMethod === STORED
      ? packed
      : pipeline(Readable.from(packed, { objectMode: false }), createInflateRaw({ chunkSize: CHUNK }), () => {});
  let [length, crc] = [0, 0];
  try {
    for await (const chunk of chunks) {
      length += chunk.length;
      if (length > entry.uncompressedSize) throw damaged("zip", `${quoted(name)} is longer than the archive says`);
      crc = crc32(chunk, crc);
      yield chunk;
    }
  } catch (error) {
    throw asDamage(error);
  }
  if (length < entry.uncompressedSize || crc !== entry.crc32)
    throw damaged("zip", `${quoted(name)} fails its CRC check`);
}

async function describe(zip: ZipFile, path: string, entry: ZipEntry, count: Count): Promise<Entry> {
  const name = getFileNameLowLevel(entry.generalPurposeBitFlag, entry.fileNameRaw, entry.extraFields, false);
  const { fileDataStart } = await zip.readLocalFileHeaderPromise(entry, { minimal: true });
  const read = (counter?: Count): AsyncIterable<Buffer> =>
    unpacked(entry, name, packedBytes(path, fileDataStart, entry.compressedSize, counter));
  const isLink = entry.externalFileAttributes >>> 28 === UNIX_LINK;
  return {
    name,
    kind: isLink ? "link" : name.endsWith("/") ? "other" : "file",
    size: entry.uncompressedSize,
    async start() {
      if (obstacleIn(entry)) return Buffer.alloc(0);
      const head = new Lookahead(read());
      return head.read(0, SNIFF_LENGTH).finally(() => head.close());
    },
    bytes: () => read(count),
  };
}

/** The entries that the list at the zip's end names. Each can still be read once the walk is over. */
export async function* zipEntries(path: string, count: Count): AsyncGenerator<Entry> {
  const file = await open(path);
  try {
    const { size } = await file.stat();
    // With names decoded, yauzl would refuse those that are unsafe as a path. None is used as one.
    const options = { autoClose: false, decodeStrings: false };
    const zip = await fromRandomAccessReaderPromise(new FileReader(file, size), size, options);
    for await (const entry of zip.eachEntry()) yield await describe(zip, path, entry, count);
  } catch (error) {
    throw asDamage(error);
  } finally {
    await file.close();
  }
}
