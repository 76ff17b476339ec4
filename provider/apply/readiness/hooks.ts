import { exec } from "node:child_process";
import { nameOf, type ObservedVm } from "../../drivers/model";
import { formatDuration } from "../../time";
import { firstAddress, type GuestInterface } from "../../plan/addresses";
import { lastWords } from "./guest";

/**
 * Runs a restart group's command on this machine, and says how it failed if it did.
 * The VM is described in variables, so that its name never becomes part of the command.
 */
export function runHook(
  command: string,
  vm: ObservedVm,
  interfaces: GuestInterface[],
  timeout: number,
): Promise<string | undefined> {
  const env = {
    ...process.env,
    STEADYVM_NAME: nameOf(vm),
    STEADYVM_ID: vm.vmId,
    STEADYVM_IPV4: firstAddress(interfaces, "ipv4") ?? "",
    STEADYVM_IPV6: firstAddress(interfaces, "ipv6") ?? "",
  };
  return new Promise((resolve) => {
    const options = {
      env,
      timeout: Math.ceil(Math.max(timeout, 1)),
      killSignal: "SIGKILL" as const,
      maxBuffer: 64 << 20,
    };
    exec(command, options, (error, stdout, stderr) => {
      const how = error?.killed ? `was still running after ${formatDuration(timeout)}` : `exited with ${error?.code}`;
      resolve(error ? how + lastWords(stderr || stdout) : undefined);
    }).stdin?.end();
  });
}
