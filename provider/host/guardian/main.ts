// The guardian. It does nothing while the provider lives. When the pipe ends, it goes on with the restarts that are left.
import { Socket } from "node:net";
import { ENDING_SIGNALS } from "../lifetime";
import { decodeMessage, PIPE, type Watch } from "./messages";

async function main(): Promise<void> {
  for (const signal of ENDING_SIGNALS) process.on(signal, () => {});
  const left = await listen(new Socket({ fd: PIPE }));
  // Most often nothing is left, and then none of the drivers has to be loaded.
  if (left.length > 0) await (await import("./take-over.js")).takeOver(left);
  process.exit();
}

function listen(pipe: Socket): Promise<Watch[]> {
  const watched = new Map<string, Watch>();
  let rest = "";
  pipe.setEncoding("ascii").on("data", (chunk: string) => {
    // A provider that is killed may leave its last line unfinished.
    const lines = (rest + chunk).split("\n");
    rest = lines.pop() ?? "";
    for (const { uuid, watch } of lines.map(decodeMessage)) {
      watched.delete(uuid);
      if (!watch) continue;
      watched.set(uuid, watch);
      pipe.write("\n");
    }
  });
  return new Promise((resolve) => pipe.on("error", () => {}).on("close", () => resolve([...watched.values()])));
}

void main();
