import type { Readable, Writable } from "node:stream";
import { createGunzip } from "node:zlib";
import { messageOf } from "../errors";
import { startFilter } from "./filter";
import { CHUNK, formatBytes, KIB, MAX_UNPACK_MEMORY, MIB } from "./limits";
import { BadImage } from "./origin";
import type { Compression } from "./types";

const SIGNATURES: [Compression, RegExp][] = [
  ["gz", /^1f8b08/],
  ["xz", /^fd377a585a00/],
  // The second form is a skippable frame, which pzstd writes first.
  ["zst", /^(28b52ffd|5.2a4d18)/],
  ["bz2", /^425a683[1-9]/],
];
export const SIGNATURE_LENGTH = 6;

export function compressionOf(head: Buffer): Compression | undefined {
  const hex = head.toString("hex", 0, SIGNATURE_LENGTH);
  return SIGNATURES.find(([, signature]) => signature.test(hex))?.[0];
}

interface Tool {
  command: string;
  options: string[];
  install: string;
}

const TOOLS: Record<Exclude<Compression, "gz">, Tool> = {
  // Threads are left to xz, which uses them by default from 5.6. Forcing them on an older one would hand unverified
  // bytes to a decoder that bad input can crash (CVE-2025-31115).
  xz: {
    command: "xz",
    options: [`--memlimit-decompress=${MAX_UNPACK_MEMORY / MIB}MiB`],
    install: "xz-utils (Debian, Ubuntu) or xz",
  },
  zst: { command: "zstd", options: [`--memory=${MAX_UNPACK_MEMORY / MIB}MB`], install: "zstd" },
  bz2: { command: "bzip2", options: [], install: "bzip2" },
};

interface Decoder {
  input: Writable;
  output: Readable;
  /** Resolves once the decoder has ended, to its complaint if it has one. */
  verdict: Promise<BadImage | undefined>;
  stop(): void;
}

function undecodable(compression: Compression, complaint: string): BadImage {
  if (/memory (usage )?limit|too much memory/i.test(complaint)) {
    return new BadImage(
      `needs more than the limit of ${formatBytes(MAX_UNPACK_MEMORY)} of memory to unpack. ` +
        "Unpack it yourself, or compress it with one of the standard levels.",
    );
  }
  return new BadImage(`is a cut-off or corrupt .${compression} file (${complaint}). Get a fresh copy.`);
}

function gunzip(): Decoder {
  const stream = createGunzip({ chunkSize: CHUNK });
  const verdict = new Promise<BadImage | undefined>((resolve) => {
    stream.on("error", (error) => resolve(undecodable("gz", error.message)));
    stream.on("close", () => resolve(undefined));
    stream.on("end", () => resolve(undefined));
  });
  return { input: stream, output: stream, verdict, stop: () => stream.destroy() };
}

async function systemTool(compression: keyof typeof TOOLS): Promise<Decoder> {
  const { command, options, install } = TOOLS[compression];
  const { child, input, output } = await startFilter(command, ["-d", "-c", ...options]);
  let complaint = "";
  child.stderr!.setEncoding("utf8").on("data", (text: string) => (complaint = (complaint + text).slice(0, KIB)));
  // A tool that gives up closes its input, and its exit status says why.
  input.on("error", () => {});
  const verdict = new Promise<BadImage | undefined>((resolve) => {
    child.on("error", (error) => {
      const fault = `is compressed with ${command}, which could not be run (${messageOf(error)}).`;
      resolve(new BadImage(`${fault} Install the package ${install} on the machine that runs Pulumi.`));
    });
    child.on("close", (status, signal) => {
      const reason = complaint.trim().split("\n")[0]?.trim() || `${command} ended with ${signal ?? status}`;
      resolve(status === 0 ? undefined : undecodable(compression, reason));
    });
  });
  const stop = (): void => {
    input.destroy();
    output.destroy();
    child.kill();
  };
  return { input, output, verdict, stop };
}

/** Reads `packed` to its end even if the decoder is done sooner, because the checksum covers any padding too. */
async function feed(packed: AsyncIterable<Buffer>, decoder: Decoder, stopped: AbortSignal): Promise<void> {
  const { input } = decoder;
  for await (const chunk of packed) {
    if (stopped.aborted) return;
    if (input.destroyed) continue;
    await new Promise<void>((resolve) => {
      const proceed = (): void => {
        input.off("close", proceed);
        resolve();
      };
      input.on("close", proceed).write(chunk, proceed);
    });
  }
  input.end();
}

export async function* decompress(compression: Compression, packed: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const decoder = compression === "gz" ? gunzip() : await systemTool(compression);
  const stopped = new AbortController();
  let sourceFailure: { error: unknown } | undefined;
  const fed = feed(packed, decoder, stopped.signal).catch((error: unknown) => {
    sourceFailure = { error };
    decoder.stop();
  });
  try {
    let broken: BadImage | undefined;
    try {
      yield* decoder.output;
    } catch (error) {
      broken = undecodable(compression, messageOf(error));
    }
    const fault = (await decoder.verdict) ?? broken;
    if (!fault) await fed;
    // A broken download also upsets the decoder, but it is the cause.
    if (sourceFailure) throw sourceFailure.error;
    if (fault) throw fault;
  } finally {
    stopped.abort();
    decoder.stop();
  }
}
