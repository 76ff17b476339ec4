import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { request } from "node:https";
import { text } from "node:stream/consumers";
import type { TestContext } from "node:test";
import { setImmediate } from "node:timers/promises";
import { startProxmox, type ProxmoxOptions, type SimulatorClock } from "../../provider/testing";

export const versions = ["8.4", "9.2"] as const;

/** Time that passes only when the test lets it. */
class SteppedClock implements SimulatorClock {
  private time = Date.UTC(2026, 0, 1);
  private readonly timers = new Set<{ due: number; wake(): void }>();

  now() {
    return this.time;
  }

  sleep(ms: number, signal?: AbortSignal) {
    return new Promise<void>((resolve) => {
      const timer = { due: this.time + ms, wake: () => (this.timers.delete(timer), resolve()) };
      this.timers.add(timer);
      signal?.addEventListener("abort", timer.wake);
    });
  }

  /** Fires timers in order until the condition holds. */
  async runUntil(done: () => boolean) {
    for (await setImmediate(); !done(); await setImmediate()) {
      const [next] = [...this.timers].sort((a, b) => a.due - b.due);
      this.time = next?.due ?? this.time;
      next?.wake();
    }
  }

  async pass(ms: number) {
    let over = ms <= 0;
    if (!over) void this.sleep(ms).then(() => (over = true));
    await this.runUntil(() => over);
  }
}

export interface Sending {
  headers?: Record<string, string>;
  /** In place of the parameters. */
  body?: string | Uint8Array;
}

/** A simulator on stepped time, and a bare HTTP client that uses a token of root unless told otherwise. */
export async function givenProxmox(t: TestContext, options: ProxmoxOptions = {}) {
  const clock = new SteppedClock();
  const sim = await startProxmox({ clock, ...options });
  t.after(() => sim.close());
  const token = { authorization: `PVEAPIToken=${sim.addToken("root@pam!full")}` };

  async function send(call: string, params: object = {}, { headers = token, body }: Sending = {}) {
    const [method, path] = call.split(" ");
    const form = new URLSearchParams(params as Record<string, string>).toString();
    const inQuery = method === "GET" || method === "DELETE";
    const content = body ?? (inQuery ? "" : form);
    const length = headers["transfer-encoding"] ? {} : { "content-length": Buffer.byteLength(content) };
    const outgoing = request(`${sim.url}/api2/json${path}${inQuery && form ? `?${form}` : ""}`, {
      method,
      ca: sim.ca,
      headers: { "content-type": "application/x-www-form-urlencoded", ...length, ...headers },
    });
    const answered = once(outgoing.end(content), "response") as Promise<[IncomingMessage]>;
    // Time passes only while the simulator is working on this request.
    await Promise.race([answered, new Promise((resolve) => (sim.server.onRequest = resolve))]);
    await clock.runUntil(() => sim.requests.at(-1)?.status !== undefined);
    const [response] = await answered;
    const reply = await text(response);
    const json = response.headers["content-type"] ? JSON.parse(reply) : undefined;
    return { status: response.statusCode, reason: response.statusMessage, body: json, text: reply };
  }

  async function outcome(upid: string) {
    const exitstatus = () => sim.tasks().find((task) => task.upid === upid)!.exitstatus;
    await clock.runUntil(() => exitstatus() !== undefined);
    return exitstatus()!;
  }

  /** The exit status of the call's task, or else the reason phrase. */
  async function run(call: string, params?: object, sending?: Sending) {
    const { body, reason } = await send(call, params, sending);
    return typeof body?.data === "string" && body.data.startsWith("UPID:") ? outcome(body.data) : reason!;
  }

  const get = async (path: string, params?: object) => (await send(`GET ${path}`, params)).body.data;
  return { sim, clock, token, send, outcome, run, get };
}

export type Given = Awaited<ReturnType<typeof givenProxmox>>;
