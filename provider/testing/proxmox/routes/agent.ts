import { agentEnabled, maxCpus, memoryMib } from "../config-schema";
import { fail } from "../errors";
import { usualInterfaces, type AgentAnswer } from "../guest";
import { agentAnswers } from "../power";
import { onVm, QEMU, type Call, type Route } from "../router";
import { integer, required, TEXT, type Values } from "../schema";
import type { QemuProcess, Vm } from "../vm";

async function silence({ cluster }: Call): Promise<never> {
  await cluster.sleep(cluster.timings.agentTimeout);
  return fail("QEMU guest agent is not running");
}

function command(on: string, privilege: string, answer: (call: Call, vm: Vm, process: QemuProcess) => unknown): Route {
  const privileges = [...new Set([privilege, "Unrestricted"])].map((name) => `VM.GuestAgent.${name}`);
  return {
    on: on.replace(" ", ` ${QEMU}/agent/`),
    allow: (call) => onVm(...(call.cluster.version === "9.2" ? privileges : ["VM.Monitor"]))(call),
    handle(call) {
      const { cluster, node, vmid } = call;
      const vm = cluster.vm(node, vmid);
      if (!agentEnabled(vm.config)) fail("No QEMU guest agent configured");
      if (!vm.process) fail(`VM ${vmid} is not running`);
      return agentAnswers(cluster, vm) ? answer(call, vm, vm.process) : silence(call);
    },
  };
}

function interfaces({ cluster, vmid }: Call, vm: Vm, process: QemuProcess): AgentAnswer {
  const { interfaces: script, addressTime } = cluster.guestOf(vm);
  const usual = usualInterfaces(vmid, process.config, process.cloudInit, cluster.hasBooted(vm, addressTime));
  const asked = process.addressQueries++;
  if (typeof script === "function") return script(usual, asked, vmid);
  return script ? (script[Math.min(asked, script.length - 1)] ?? null) : usual;
}

const MEMORY_BLOCK_MIB = 128;

/** One row for each CPU or block of memory that the guest has. `count` says how many a config gives. */
function parts(index: string, count: (config: Values) => number): Parameters<typeof command>[2] {
  return ({ cluster }, vm, { config, online }) => {
    const used = count(cluster.guestOf(vm).leavesOffline ? online : config);
    const rows = Array.from({ length: count(config) }, (_, at) => ({
      [index]: at,
      online: at < used,
      "can-offline": at > 0,
    }));
    return { result: rows };
  };
}

const vcpus = parts("logical-id", (config) => Number(config.vcpus ?? maxCpus(config)));
const memoryBlocks = parts("phys-index", (config) => Math.ceil(memoryMib(config) / MEMORY_BLOCK_MIB));

function exec({ cluster, vmid, raw, params }: Call, vm: Vm, process: QemuProcess): unknown {
  const result = cluster.guestOf(vm).exec?.([raw.command].flat().map(String), params["input-data"], vmid);
  if (/\/sys\/devices\/system\/.*online/.test(`${String(raw.command)} ${params["input-data"]}`))
    process.online = { ...process.config };
  const pid = cluster.nextPid();
  process.commands.set(pid, { ...result, began: cluster.now() });
  return { pid };
}

/** The agent forgets a command once it has reported its end. */
function execStatus({ cluster, params }: Call, _vm: Vm, { commands }: QemuProcess): unknown {
  const pid = Number(params.pid);
  const {
    began,
    duration = 0,
    exitcode = 0,
    signal,
    stdout,
    stderr,
  } = commands.get(pid) ?? fail("Agent error: Invalid parameter 'pid'");
  if (cluster.now() < began + duration) return { exited: 0 };
  commands.delete(pid);
  return { exited: 1, ...(signal ? { signal } : { exitcode }), ...output("out", stdout), ...output("err", stderr) };
}

/** Proxmox reads the guest's bytes as Latin-1. */
function output(stream: string, text?: string): object {
  return text ? { [`${stream}-data`]: Buffer.from(text).toString("latin1"), [`${stream}-truncated`]: 0 } : {};
}

export const agentRoutes: Route[] = [
  command("POST ping", "Audit", () => ({ result: {} })),
  command("GET network-get-interfaces", "Audit", (call, vm, process) => {
    const result = interfaces(call, vm, process);
    return result ? { result } : silence(call);
  }),
  command("GET get-vcpus", "Audit", vcpus),
  command("GET get-memory-blocks", "Audit", memoryBlocks),
  command("GET get-memory-block-info", "Audit", () => ({ result: { size: MEMORY_BLOCK_MIB * 2 ** 20 } })),
  {
    ...command("POST exec", "Unrestricted", exec),
    params: { command: required({ type: "array" }), "input-data": TEXT },
  },
  { ...command("GET exec-status", "Unrestricted", execStatus), params: { pid: required(integer()) } },
];
