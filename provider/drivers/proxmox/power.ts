import { failedAs } from "../../errors";
import { HOUR, MINUTE, NotYet, SECOND } from "../../time";
import type { Reporter } from "../contract";
import { route } from "./api";
import { type Cluster, vmPath } from "./cluster";
import { movedAway, retryWhileBusy } from "./editor";
import { ignoring, NO_SUCH_VM, refusal, says } from "./failures";
import { askHa, untilSeen } from "./ha";
import type { ProxmoxVm } from "./observe";
import { AGENT_INTERFACES, UPID } from "./replies";

/**
 * A shutdown task holds the VM's lock, and asks the guest only once. So we use short tasks, each longer than the last.
 */
const FIRST_GRACE = 3 * SECOND;
const LONGEST_GRACE = 30 * SECOND;
/** HA's deadline is this much later than ours, so that we force the stop ourselves and can report it. */
const HA_MARGIN = 5 * SECOND;
const AGENT_SILENT = /guest agent|not running|got timeout|qga command|qmp command/i;

export class Power {
  /** The last shutdown task for each VM. */
  private readonly shutdowns = new Map<string, { upid: string; grace: number }>();

  constructor(private readonly cluster: Cluster) {}

  async start(vm: ProxmoxVm, reporter: Reporter): Promise<void> {
    // A shutdown task that is still queued would stop the VM again.
    await this.cluster.tasks.idle(vm, reporter);
    this.shutdowns.delete(vm.uuid);
    await (vm.ha
      ? this.startUnderHa(vm, reporter)
      : this.act(vm, "start", reporter).catch(ignoring(/already running/)));
  }

  resume(vm: ProxmoxVm, reporter: Reporter): Promise<void> {
    return vm.power === "saved" ? this.start(vm, reporter) : this.act(vm, "resume", reporter);
  }

  async requestShutdown(vm: ProxmoxVm, forcedAfter: number): Promise<void> {
    const { api, tasks } = this.cluster;
    const ask = (grace: number): Promise<string> =>
      api.call("POST", vmPath(vm, "/status/shutdown"), UPID, { timeout: Math.ceil(grace / SECOND) });
    if (vm.ha) {
      // The HA manager cuts the power when the time is up.
      if (vm.ha !== "request_stop") await ask(Math.min(forcedAfter + HA_MARGIN, 24 * HOUR));
      return;
    }
    const last = this.shutdowns.get(vm.uuid);
    if (last && (await tasks.outcomeOf(last.upid)) === undefined) return;
    // A restart that a cancelled run handed over would start the VM behind our back.
    await tasks.abort(vm, "qmreboot");
    const grace = last ? Math.min(2 * last.grace, LONGEST_GRACE) : FIRST_GRACE;
    this.shutdowns.set(vm.uuid, { upid: await ask(grace), grace });
  }

  /** A reboot is a shutdown after which the node starts the VM. Under HA, the manager does what it was last asked. */
  async handOverRestart(vm: ProxmoxVm, timeout: number): Promise<boolean> {
    const { api, tasks } = this.cluster;
    if (vm.ha) {
      // Until the manager has read our request to stop, that would overwrite this one.
      if (vm.ha === "request_stop") await api.write("POST", vmPath(vm, "/status/start"));
      return vm.ha === "request_stop";
    }
    // A shutdown task holds the lock that the reboot needs. The guest goes on shutting down without it.
    await tasks.abort(vm, "qmshutdown");
    await api.write("POST", vmPath(vm, "/status/reboot"), { timeout: Math.ceil(timeout / SECOND) });
    return true;
  }

  async forceOff(vm: ProxmoxVm): Promise<void> {
    const { cluster } = this;
    const params = vm.ha ? {} : { "overrule-shutdown": true };
    const waiting = { what: "the VM to stop" };
    await retryWhileBusy(cluster, () => cluster.tasks.run("POST", vmPath(vm, "/status/stop"), params, waiting));
    if (!vm.ha) return;
    await untilSeen(
      cluster,
      vm,
      waiting,
      10 * MINUTE,
      ({ power }) => power === "stopped" || new NotYet(`it is ${power}`),
    );
  }

  async addresses(vm: ProxmoxVm): Promise<Record<string, string[]>> {
    if (!vm.running?.settings["proxmox.agent"]) return {};
    const answer = await this.cluster.api
      .askGuest(vmPath(vm, "/agent/network-get-interfaces"), AGENT_INTERFACES)
      .catch((error: unknown) => {
        if (!failedAs(error, "denied") && (says(error, AGENT_SILENT) || says(error, NO_SUCH_VM))) return undefined;
        throw error;
      });
    // A bridge, a bond or a VLAN in the guest shares its NIC's MAC.
    const found: Record<string, string[]> = {};
    for (const { "hardware-address": mac, "ip-addresses": addresses = [] } of answer?.result ?? []) {
      if (mac)
        (found[mac.toLowerCase()] ??= []).push(...addresses.map((each) => each["ip-address"].replace(/%.*/, "")));
    }
    return found;
  }

  private async act(vm: ProxmoxVm, action: string, reporter: Reporter): Promise<void> {
    const waiting = { what: `the VM to ${action}`, reporter };
    await this.cluster.tasks.run("POST", vmPath(vm, `/status/${action}`), {}, waiting).catch((error: unknown) => {
      throw says(error, NO_SUCH_VM) ? movedAway(vm) : error;
    });
  }

  private async startUnderHa(vm: ProxmoxVm, reporter: Reporter): Promise<void> {
    const { cluster } = this;
    const waiting = { what: "the HA manager to start it", reporter };
    if (vm.ha === "error") {
      // After failed starts HA ignores a VM until it has been disabled once.
      await cluster.api.write("PUT", route`/cluster/ha/resources/${`vm:${vm.vmId}`}`, { state: "disabled" });
      await untilSeen(cluster, vm, waiting, 10 * MINUTE, ({ ha }) => ha !== "error" || new NotYet("it is in error"));
    }
    const failed = await askHa(cluster, vm, "qmstart", () => this.act(vm, "start", reporter));
    await untilSeen(cluster, vm, waiting, 10 * MINUTE, async ({ power, ha }) => {
      if (ha === "error")
        throw (await failed()) ?? refusal("The HA manager could not start it. See the node's task log.");
      return (power === "running" && ha === "started") || new NotYet(`it is ${power}, in the HA state ${ha}`);
    });
  }
}
