import { type Block, optional, type Shape } from "./declare";
import type { HypervisorSpec } from "./hypervisor";
import type { Problem } from "./problem";
import type { VmSpec } from "./vm";

/** The arguments that belong to one platform. */
export interface PlatformSchema {
  /** Names its function, and its block of options on a VM, a disk and a NIC. */
  name: string;
  /** As in "Acme Cloud". */
  title: string;
  /** The hover text of its function. */
  doc: string;
  /** What its function takes. */
  connection: Block<Omit<HypervisorSpec, "platform">>;
  /** Each option reaches the driver as a setting named by its path, such as "acme.cpuType". */
  options: { vm: Block<object>; disk: Block<object>; nic: Block<object> };
  /** Mistakes between its options and the other arguments of a VM or a template, and what it can't deliver. */
  checkHardware?(spec: Partial<VmSpec>): Problem[];
  /** Whether its driver makes networks and storage pools. */
  hasNetworksAndPools?: true;
  /** Why it has no `ApiToken`, if it has none. */
  noTokens?: string;
}

/** One argument for each platform, which holds that platform's options. */
export function optionsOf(platforms: readonly PlatformSchema[], part: keyof PlatformSchema["options"]): Shape {
  const doc = (title: string): string => (part === "vm" ? `What only ${title} has.` : `Its options on ${title}.`);
  return Object.fromEntries(platforms.map(({ name, title, options }) => [name, optional(options[part], doc(title))]));
}
