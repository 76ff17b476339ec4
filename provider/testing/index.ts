export type { SimulatorClock } from "./clock";
export type { LoggedRequest } from "./exchange";
export type { Fault, FaultRule, Faults, RequestMatch } from "./faults";
export type { Listener, ServerOptions } from "./server";
export * from "./hypercore";
export * from "./proxmox";
