import { createRequire } from "node:module";
import { EngineClient } from "@pulumi/pulumi/proto/engine_grpc_pb";
import { LogRequest, LogSeverity } from "@pulumi/pulumi/proto/engine_pb";
import type { Engine } from "../operations/engine";
import { withAttachment } from "../plan/forecast/attachment";
import { nameIn } from "../schema/hidden";
import { type Clock, SECOND, systemClock, withDeadline } from "../time";
import { probePort } from "../transport/probe-port";
import { killedCreates, vmIds } from "./stack-state";

const ALIVE_FOR = SECOND / 4;
const ANSWER_TIMEOUT = 10 * SECOND;

/** The engine that started this process, which passes its address last, after flags such as `--tracing`. */
export function parentEngine(address: string, clock: Clock = systemClock): Engine {
  // gRPC is the SDK's dependency, not ours, and credentials from another copy wouldn't fit its client.
  const fromSdk = createRequire(require.resolve("@pulumi/pulumi"));
  const { credentials } = fromSdk("@grpc/grpc-js") as { credentials: { createInsecure(): never } };
  const client = new EngineClient(address, credentials.createInsecure());
  const { hostname, port } = new URL(`tcp://${address}`);
  let seenAt = -Infinity;

  // With the CLI gone, a write to its pipe would raise an error whose report is another such write.
  for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

  return {
    async log(urn, severity, text, forecast) {
      // `--diff` prints a message apart from its resource.
      const named = severity === "warning" ? `${nameIn(urn)}: ${text}` : text;
      const message = forecast ? withAttachment(named, forecast) : named;
      const request = new LogRequest()
        .setUrn(urn)
        .setSeverity(severity === "warning" ? LogSeverity.WARNING : LogSeverity.INFO)
        .setEphemeral(severity === "progress")
        // "<{%" opens one of the engine's colour directives.
        .setMessage(message.replaceAll("<{%", "<{ %"));
      const send = (): Promise<unknown> => new Promise((done) => client.log(request, done));
      await withDeadline(clock, ANSWER_TIMEOUT, () => new Error(), send).catch(() => {});
    },
    killedCreates,
    vmIds,
    async isAlive() {
      if (clock.now() - seenAt < ALIVE_FOR) return true;
      const alive = await probePort(hostname, Number(port), ANSWER_TIMEOUT, clock);
      if (alive) seenAt = clock.now();
      return alive;
    },
  };
}
