import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type OnReadOpts, type Socket } from "node:net";
import { pipeline, type Readable, type Writable } from "node:stream";
import { Batcher } from "./batcher";
import { CHUNK } from "./limits";

// xz reads and writes 8 KiB at a time, and through a pipe each write wakes the reader. On a virtual machine that can
// cost as much as the unpacking. A loopback connection holds megabytes, so we can rest while the writes pile up.

const REST_MS = 2;

/** A running program that turns its input into its output. */
export interface Filter {
  child: ChildProcess;
  input: Writable;
  output: Readable;
}

export async function startFilter(command: string, args: string[]): Promise<Filter> {
  const env = { ...process.env, LC_ALL: "C" };
  const output = new Batcher();
  // Windows can't hand a socket to a child, and behind a firewall that rewrites addresses we can't tell our own.
  const toChild = process.platform === "win32" ? undefined : await loopback().catch(() => undefined);
  if (!toChild) {
    const child = spawn(command, args, { env });
    return { child, input: child.stdin, output: pipeline(child.stdout, output, () => {}) };
  }

  const [input, stdin] = toChild;
  const stdout = await socketInto(output);
  const child = spawn(command, args, { env, stdio: [stdin, stdout, "pipe"] });
  for (const childsEnd of [stdin, stdout]) childsEnd.destroy();
  return { child, input, output };
}

async function socketInto(batcher: Batcher): Promise<Socket> {
  const buffer = Buffer.allocUnsafe(CHUNK);
  const resume = (): void => void reader.resume();
  const callback = (length: number): boolean => {
    const caughtUp = length < buffer.length;
    batcher.write(buffer.subarray(0, length), () => (caughtUp ? setTimeout(resume, REST_MS) : resume()));
    return false;
  };
  const [reader, writer] = await loopback({ buffer, callback });
  reader.on("end", () => batcher.end()).on("error", (error) => batcher.destroy(error));
  batcher.on("close", () => reader.destroy());
  return writer;
}

/** Both ends of a new connection. Node leaves the second unread. */
async function loopback(onread?: OnReadOpts): Promise<[Socket, Socket]> {
  const server = createServer({ pauseOnConnect: true });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const near = connect({ host: "127.0.0.1", port: (server.address() as AddressInfo).port, onread });
  return new Promise<[Socket, Socket]>((resolve, reject) => {
    near.on("error", reject).on("close", () => reject(new Error("the loopback connection was closed")));
    server.on("error", reject).on("connection", (far) => {
      // Anyone on this machine can reach the port while it is open.
      if (far.remotePort === near.localPort && far.remoteAddress === near.localAddress) resolve([near, far]);
      else far.destroy();
    });
  }).finally(() => server.close());
}
