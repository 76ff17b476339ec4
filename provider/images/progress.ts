import { SECOND } from "../time";
import { formatBytes } from "./limits";
import type { ImageContext } from "./types";

/** Returns a function to call with the bytes done so far. It passes on one line a second at most. */
export function progressMeter(context: ImageContext, verb: string, total?: number): (done: number) => void {
  const began = context.clock.now();
  let shown = began;
  return (done) => {
    const now = context.clock.now();
    if (now - shown < SECOND) return;
    shown = now;
    const share = total ? ` of ${formatBytes(total)} (${Math.floor((100 * done) / total)}%)` : "";
    context.progress(`${verb} ${formatBytes(done)}${share}, ${formatBytes((done * SECOND) / (now - began))}/s`);
  };
}
