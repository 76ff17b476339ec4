import { z } from "zod";
import type { Online } from "../contract";
import { onlineIn } from "../guest-agent";
import { type Cluster, vmPath } from "./cluster";
import type { ProxmoxVm } from "./observe";

const ANSWER = z.object({ result: z.unknown() });

const ONLINE_ALL = `for part in /sys/devices/system/cpu/cpu*/online /sys/devices/system/memory/memory*/online; do
  [ "$(cat "$part")" = 1 ] || echo 1 >"$part"
done
`;

export async function online({ api }: Cluster, vm: ProxmoxVm): Promise<Online> {
  if (!vm.running?.settings["proxmox.agent"]) return {};
  return onlineIn(async (command) => (await api.askGuest(vmPath(vm, `/agent/${command}`), ANSWER)).result);
}

/** Proxmox doesn't pass on the agent's own commands for this, so it takes the right to run a program in the guest. */
export function bringOnline({ api }: Cluster, vm: ProxmoxVm): Promise<void> {
  return api.write("POST", vmPath(vm, "/agent/exec"), { command: "/bin/sh", "input-data": ONLINE_ALL });
}
