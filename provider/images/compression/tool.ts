import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { pipeline, type Writable } from "node:stream";
import { messageOf } from "../../errors";
import { formatBytes, KIB, MAX_UNPACK_MEMORY, MIB } from "../limits";
import { BadImage } from "../origin";
import { Batcher } from "./batcher";
import { corrupt } from "./reader";

const TOOLS = {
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

type ToolFormat = keyof typeof TOOLS;

/** Unpacks through the system's own program, since no decoder in JavaScript is both safe and quick. */
export async function* unpackWithTool(format: ToolFormat, packed: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const { command, options } = TOOLS[format];
  const child = spawn(command, ["-d", "-c", ...options], { env: { ...process.env, LC_ALL: "C" } });
  const ended = faultOnExit(child, format);
  const output = pipeline(child.stdout, new Batcher(), () => {});
  const stopped = new AbortController();
  const stop = (): void => {
    stopped.abort();
    child.stdin.destroy();
    output.destroy();
    child.kill();
  };

  let sourceFailure: { error: unknown } | undefined;
  const fed = feed(packed, child.stdin, stopped.signal).catch((error: unknown) => {
    sourceFailure = { error };
    stop();
  });
  try {
    let readFault: BadImage | undefined;
    try {
      yield* output;
    } catch (error) {
      readFault = corrupt(format, messageOf(error));
    }
    const fault = (await ended) ?? readFault;
    if (!fault) await fed;
    // A broken download also makes the tool fail, but it is the cause.
    if (sourceFailure) throw sourceFailure.error;
    if (fault) throw fault;
  } finally {
    stop();
  }
}

/** Resolves once the tool has ended: to nothing, if it ended well. */
function faultOnExit(child: ChildProcessWithoutNullStreams, format: ToolFormat): Promise<BadImage | undefined> {
  const { command, install } = TOOLS[format];
  let stderr = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => (stderr = (stderr + text).slice(0, KIB)));
  return new Promise((resolve) => {
    child.on("error", (error) => {
      const fault = `is compressed with ${command}, which could not be run (${messageOf(error)}).`;
      resolve(new BadImage(`${fault} Install the package ${install} on the machine that runs Pulumi.`));
    });
    child.on("close", (status, signal) => {
      if (status === 0) return resolve(undefined);
      const reason = stderr.trim().split("\n")[0]?.trim() || `${command} ended with ${signal ?? status}`;
      resolve(/memory (usage )?limit|too much memory/i.test(reason) ? needsTooMuchMemory() : corrupt(format, reason));
    });
  });
}

function needsTooMuchMemory(): BadImage {
  return new BadImage(
    `needs more than the limit of ${formatBytes(MAX_UNPACK_MEMORY)} of memory to unpack. ` +
      "Unpack it yourself, or compress it with one of the standard levels.",
  );
}

/** Reads `packed` to its end even if the tool is done sooner. */
async function feed(packed: AsyncIterable<Buffer>, input: Writable, stopped: AbortSignal): Promise<void> {
  // A tool that gives up closes its input, and its exit status says why.
  input.on("error", () => {});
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
