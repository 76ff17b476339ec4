import assert from "node:assert/strict";
import { Agent } from "node:https";
import type { TestContext } from "node:test";
import axios, { type AxiosRequestConfig } from "axios";
import { type HypercoreOptions, startHypercore } from "../../provider/testing";

export const GiB = 2 ** 30;
export const presets = ["lenient", "strict"] as const;
export const GENERIC_500 = { error: "An internal error occurred" };

/** A cluster with realistic task times on a clock that moves only when told to, and a bare client for it. */
export async function givenCluster(t: TestContext, options: HypercoreOptions = {}) {
  let now = Date.UTC(2030, 0, 1);
  const pass = (seconds: number) => void (now += seconds * 1000);
  const clock = { now: () => now, sleep: async (ms: number) => pass(ms / 1000) };
  const sim = await startHypercore({ timings: "realistic", clock, ...options });
  t.after(() => sim.close());

  const http = axios.create({
    baseURL: `${sim.url}/rest/v1`,
    httpsAgent: new Agent({ ca: sim.ca, keepAlive: true }),
    auth: { username: sim.username, password: sim.password },
    proxy: false,
    validateStatus: null,
  });
  const send = (line: string, data?: unknown, config: AxiosRequestConfig = {}) => {
    const [method, url] = line.split(" ");
    return http.request({ method, url, data, ...config });
  };
  const get = async (url: string) => (await send(`GET ${url}`)).data;

  /** Sends a write and sees its task out. The outcome is the task's state, "no task", or the HTTP status. */
  const write = async (line: string, data?: unknown, config?: AxiosRequestConfig) => {
    const { status, data: reply } = await send(line, data, config);
    if (status !== 200) return { outcome: status, reply };
    if (reply.taskTag === "") return { outcome: "no task", uuid: reply.createdUUID };
    for (;;) {
      const [task] = await get(`/TaskTag/${reply.taskTag}`);
      if (!["QUEUED", "RUNNING"].includes(task.state)) return { outcome: task.state, uuid: reply.createdUUID, task };
      pass(1);
    }
  };
  const outcome = async (line: string, data?: unknown) => (await write(line, data)).outcome;
  const done = async (line: string, data?: unknown, config?: AxiosRequestConfig): Promise<string> => {
    const result = await write(line, data, config);
    assert.match(String(result.outcome), /COMPLETE|no task/, `${line}: ${JSON.stringify(result)}`);
    return result.uuid;
  };
  const act = (vm: { uuid: string }, actionType: string, more = {}) =>
    outcome("POST /VirDomain/action", [{ virDomainUUID: vm.uuid, actionType, ...more }]);
  const shown = async (vm: { uuid: string }) => (await get(`/VirDomain/${vm.uuid}`))[0];
  const clone = async (template: object, source = sim.vm(sim.template)) =>
    sim.vm(await done(`POST /VirDomain/${source.uuid}/clone`, { template }));
  const booted = (seed = {}) => {
    const vm = sim.addVm({ name: "web", running: true, ...seed });
    pass(60);
    return vm;
  };
  return { sim, pass, send, get, write, outcome, done, act, shown, clone, booted };
}

export const binary = { headers: { "content-type": "application/octet-stream" } };
export const base64 = (text: string) => Buffer.from(text).toString("base64");
