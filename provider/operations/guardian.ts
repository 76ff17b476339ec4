import { takeOverDebt, Unconverged } from "../apply/converge";
import { type Debt, LostControl } from "../apply/job";
import { Patience } from "../apply/patience";
import { explain, log } from "../log";
import type { BaseSpec } from "./kind";
import type { SessionOptions } from "./session";

/** A debt of power, with the way to its hypervisor. */
export interface Brief {
  spec: BaseSpec;
  /** The resource's name, and the paths of its secrets, for the log. */
  name: string;
  secrets: string[];
  debt: Debt;
}

/** Something that outlives this process, and goes on with the restarts that it leaves if it is killed. */
export interface Guardian {
  /** Resolves once it has the brief. It replaces any earlier one for this VM. */
  watch(uuid: string, brief: Brief): Promise<void>;
  release(uuid: string): void;
}

/** The guardian's work, once the provider has been killed. It ends when the VM runs, or is in other hands. */
export async function payDebt(options: Omit<SessionOptions, "engine">, { spec, debt }: Brief): Promise<void> {
  const { clock, env, platforms, wrap } = options;
  const reporter = { progress: (): void => {}, warn: log };
  const context = { clock, reporter, run: debt.job.run, abandoned: async () => true, cancelled: () => true };
  const platform = platforms.find(({ name }) => name === spec.hypervisor.platform)!;
  const patience = new Patience(context);

  for (;;) {
    const opened = await platform.open(spec.hypervisor, { clock, env });
    const driver = wrap?.(opened) ?? opened;
    try {
      // A driver gives up a login that has never worked, so each try needs a new one.
      await driver.vms.observe(debt.vm);
      return await takeOverDebt({ ...context, vms: driver.vms }, debt);
    } catch (error) {
      log(explain(error));
      if (error instanceof Unconverged || error instanceof LostControl || patience.toRestore <= 0) return;
      await patience.pause(explain(error));
    } finally {
      await driver.close();
    }
  }
}
