/** From libvirt's `remote_protocol.x`, where a number never changes its meaning. */
export const Procedure = {
  open: 1,
  capabilities: 7,
  hostname: 59,
  authList: 66,
  authPolkit: 70,
  version: 157,
  registerForEvents: 316,
  lifecycleEvent: 318,
  domainCapabilities: 342,

  startFromXml: 10,
  destroy: 12,
  domainXml: 14,
  getAutostart: 15,
  domainByName: 23,
  resume: 28,
  setAutostart: 29,
  blockPeek: 103,
  snapshotXml: 186,
  listSnapshots: 274,
  checkpointXml: 412,
  listCheckpoints: 413,
  isPersistent: 151,
  attachDevice: 160,
  detachDevice: 161,
  hasSavedMemory: 183,
  start: 196,
  setVcpus: 199,
  setMemory: 204,
  undefine: 231,
  blockResize: 251,
  shutdown: 258,
  setMetadata: 264,
  wakeUp: 267,
  listDomains: 273,
  domainStats: 344,
  define: 350,
  interfaceAddresses: 353,
  rename: 358,
  savedXml: 388,

  networkXml: 43,
  listNetworks: 283,
  dhcpLeases: 341,

  listInterfaces: 284,
  listHostDevices: 285,
  hostDeviceXml: 114,

  refreshPool: 83,
  poolXml: 88,
  createVolume: 93,
  deleteVolume: 94,
  volumeXml: 99,
  copyVolume: 125,
  uploadVolume: 208,
  downloadVolume: 209,
  resizeVolume: 260,
  listPools: 281,
  listVolumes: 282,

  defineSecret: 142,
  secretXml: 143,
  undefineSecret: 146,
} as const;

export type Procedure = (typeof Procedure)[keyof typeof Procedure];

const NAMES = new Map<number, string>(Object.entries(Procedure).map(([name, number]) => [number, name]));

export function procedureName(procedure: number): string {
  return NAMES.get(procedure) ?? `procedure ${procedure}`;
}
