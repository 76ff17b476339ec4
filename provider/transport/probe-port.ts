import { once } from "node:events";
import { Socket } from "node:net";
import { type Clock, withDeadline } from "../time";
import { TCP_OPTIONS } from "./tcp";

/** Whether something accepts a TCP connection there within `timeout` milliseconds. Nothing is sent. */
export async function probePort(host: string, port: number, timeout: number, clock: Clock): Promise<boolean> {
  const socket = new Socket();
  try {
    await withDeadline(
      clock,
      timeout,
      () => new Error("no answer"),
      (signal) => once(socket.connect({ host, port, ...TCP_OPTIONS }), "connect", { signal }),
    );
    return true;
  } catch {
    return false;
  } finally {
    socket.destroy();
  }
}
