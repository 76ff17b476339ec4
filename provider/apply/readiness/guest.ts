import { failedAs, SteadyError } from "../../errors";
import type { LifecycleSpec } from "../../schema/lifecycle";
import { type Clock, NotYet, SECOND } from "../../time";
import { probePort } from "../../transport/probe-port";
import type { SshConnection } from "../../transport/ssh";

const PORT_TIMEOUT = SECOND;

/** Written at the end of every boot. `cloud-init status` would do, but takes seconds of a small guest's time. */
const CLOUD_INIT_RESULT = "/run/cloud-init/result.json";

export function needsAddress({ waitFor }: LifecycleSpec): boolean {
  return Boolean(waitFor && (waitFor.ip || waitFor.port || waitFor.ssh || waitFor.cloudInit || waitFor.command));
}

/** One round of the checks that `waitFor` makes on the guest itself. */
export async function checkGuest(
  host: string,
  { waitFor, guest }: LifecycleSpec,
  clock: Clock,
  timeout: number,
): Promise<true | NotYet> {
  const { port, ssh, cloudInit, command } = waitFor ?? {};
  const closed = (number: number): NotYet => new NotYet(`nothing answers on port ${number} of ${host}`);
  const direct = guest?.jump ? [] : [...new Set([port, (ssh || cloudInit || command) && (guest?.port ?? 22)])];
  for (const each of direct) if (each && !(await probePort(host, each, PORT_TIMEOUT, clock))) return closed(each);
  if (!ssh && !cloudInit && !command && !(port && guest?.jump)) return true;

  const { connectSsh, SshSetupError } = await import("../../transport/ssh/index.js");
  const logins: SshConnection[] = [];
  try {
    const last = guest?.jump?.at(-1);
    if (port && last) {
      const { configFile, knownHostsFile, jump } = guest ?? {};
      const target = { ...last, configFile, knownHostsFile, jump: jump?.slice(0, -1) };
      const jumpHost = await connectSsh(target, clock).catch((error: unknown) => {
        throw failedAs(error, "denied") ? new SshSetupError("denied", error.message) : error;
      });
      logins.push(jumpHost);
      (await jumpHost.openTcp(host, port)).destroy();
    }
    if (!ssh && !cloudInit && !command) return true;

    // A new guest makes its host key as it boots, so nobody can know it unless the program supplied it.
    const login = await connectSsh({ ...guest, host, trustAnyHostKey: !guest?.hostKey }, clock);
    logins.push(login);
    return (
      (cloudInit && (await cloudInitPending(login, timeout))) || (await commandPending(login, command, timeout)) || true
    );
  } catch (error) {
    if (error instanceof SshSetupError) throw new SteadyError("refused", error.message);
    // sshd answers before cloud-init has made the user, so a login that the guest rejects may work later.
    if (failedAs(error, "unreachable", "denied", "timeout", "busy"))
      return new NotYet(error.message.replace(/\.$/, ""));
    throw error;
  } finally {
    for (const login of logins) login.close();
  }
}

async function cloudInitPending(login: SshConnection, timeout: number): Promise<NotYet | undefined> {
  const { code, stdout } = await login.exec(`cat ${CLOUD_INIT_RESULT}`, { timeout });
  if (code !== 0) return new NotYet("cloud-init has not finished");
  // Its errors can quote the user-data, secrets and all, so they stay in the guest.
  if (/"errors":\s*\[\s*\]/.test(stdout)) return undefined;
  throw new SteadyError("refused", `cloud-init finished with errors: see ${CLOUD_INIT_RESULT} in the guest.`);
}

async function commandPending(
  login: SshConnection,
  command: string | undefined,
  timeout: number,
): Promise<NotYet | undefined> {
  if (!command) return undefined;
  const { code, stdout, stderr } = await login.exec(command, { timeout });
  return code === 0 ? undefined : new NotYet(`waitFor.command exited with ${code}${lastWords(stderr || stdout)}`);
}

/** The last line of a command's output, ready to follow a sentence. It is never cut, since part of a secret isn't hidden. */
export function lastWords(output: string): string {
  const line = output.trim().split("\n").at(-1);
  return line && line.length <= 2000 ? `, saying ${JSON.stringify(line)}` : "";
}
