/**
 * What the vendor's specification, notes and tools leave open or disagree on. A client is only known to be right if it
 * works with either answer, so the two presets differ in every field.
 */
export interface HypercoreBehaviour {
  /** `icosVersion`. Machine type keywords need 9.3, labels 9.7. */
  version: string;
  /** A GET of a UUID that doesn't exist. */
  missingObject: "empty-list" | "404";
  /** A GET of a task tag that is unknown or has expired. */
  unknownTask: "empty-list" | "uninitialized";
  /** Milliseconds for which a finished task can be read. */
  taskRetention: number;
  /** Which running tasks make a write fail with the generic 500. */
  writesClash: "per-vm" | "per-cluster" | "never";
  /** How a well-formed write is turned down, such as deleting a running VM or shrinking a disk. */
  refusal: "task-error" | "500" | "400";
  /** Whether a new disk or NIC may carry a read-only field such as `uuid`. */
  toleratesReadOnlyFields: boolean;

  /** Milliseconds that a login lasts, unless the user has a `sessionExpiration`. */
  sessionLifetime: number;
  atSessionLimit: "end-oldest" | "refuse";
  passwordChangeEndsSessions: boolean;
  minPasswordLength: number;
  /** If not, reading takes the Read or Admin role. */
  everyRoleCanRead: boolean;

  duplicateVmNames: boolean;
  duplicateImageNames: boolean;
  /** When a created, cloned or imported VM is first listed. Until its task ends it has no devices. */
  newVmAppears: "at-once" | "when-done";
  cloneKeepsTags: boolean;
  /** If not, the `bootDevices` of a clone is empty. */
  cloneKeepsBootOrder: boolean;
  /** Whether a clone or an import takes `template.mem` and `template.numVCPU`. */
  cloneHonoursSize: boolean;
  echoesCloudInit: boolean;
  importsOverHttp: boolean;
  /** Whether the URI in a share's error message still has its credentials. 9.7 is known to strip them. */
  shareErrorShowsPassword: boolean;

  startWhenRunning: "accepted" | "500";
  stopWhenStopped: "accepted" | "500";
  resetWhenStopped: "accepted" | "500";
  /** RESET works, but its task ends in ERROR and the VM shows as off for a while. */
  resetReportsError: boolean;
  /** Whether REBOOT and RESET pick up stored settings, as a cold start does. */
  rebootAppliesSettings: boolean;
  /** SHUTDOWN answers with a task, which ends once the request is sent, instead of an empty tag. */
  shutdownReturnsTask: boolean;
  /** Whether `desiredDisposition` turns to SHUTOFF on the request, or only once the guest is off. */
  shutdownSetsDisposition: boolean;
  /** The `state` of a guest that is going down. */
  stateWhileStopping: "SHUTDOWN" | "RUNNING";
  /** With "silent", the task completes and `desiredDisposition` is RUNNING, but the VM stays off. */
  failedStart: "task-error" | "silent" | "500";
  /** Whether a VM starts only if its memory is a whole number of MiB, as on 9.2.8. */
  needsWholeMiB: boolean;

  /** `numVCPU` and `mem`. What is "stored" takes effect at the next cold start, and nothing shows that it waits. */
  resizeWhileRunning: "stored" | "refused";
  /** Whether a GET of a running VM shows the stored `numVCPU` and `mem`, or those that it runs with. */
  showsStoredSize: boolean;
  /** `machineType` and `operatingSystem`. */
  machineTypeWhileRunning: "stored" | "refused";
  bootOrderWhileRunning: "stored" | "refused";
  /** A NIC's `vlan`, `type` and `macAddress`. */
  nicEditWhileRunning: "stored" | "refused";
  /** A disk's `type` and `cacheMode`. */
  diskEditWhileRunning: "stored" | "refused";
  /** Adding a CD-ROM or any other device that isn't a virtio disk, and deleting a CD-ROM. */
  ideChangeWhileRunning: "stored" | "refused";
  diskDeleteWhileRunning: "works" | "task-error";

  /** A new IDE device gets the first free slot, whichever was asked for. */
  renumbersIdeSlots: boolean;
  /** A new disk's `tieringPriorityFactor` reads 0 for a moment. */
  newDiskTierReadsZero: boolean;
  /** A disk copied with `regenerateDiskID` doesn't boot. */
  newDiskIdBreaksBoot: boolean;
  /** Uploading a vmdk of 64 KiB or less gives the HTML 502. */
  tinyVmdkFails: boolean;
}

const MINUTE = 60_000;

/** Accepts what it can, including changes that silently wait for a restart. */
const lenient: HypercoreBehaviour = {
  version: "9.7.8.200000",
  missingObject: "empty-list",
  unknownTask: "empty-list",
  taskRetention: 24 * 60 * MINUTE,
  writesClash: "per-vm",
  refusal: "task-error",
  toleratesReadOnlyFields: true,
  sessionLifetime: Infinity,
  atSessionLimit: "end-oldest",
  passwordChangeEndsSessions: false,
  minPasswordLength: 1,
  everyRoleCanRead: true,
  duplicateVmNames: true,
  duplicateImageNames: true,
  newVmAppears: "at-once",
  cloneKeepsTags: true,
  cloneKeepsBootOrder: true,
  cloneHonoursSize: true,
  echoesCloudInit: true,
  importsOverHttp: true,
  shareErrorShowsPassword: true,
  startWhenRunning: "accepted",
  stopWhenStopped: "accepted",
  resetWhenStopped: "accepted",
  resetReportsError: false,
  rebootAppliesSettings: true,
  shutdownReturnsTask: false,
  shutdownSetsDisposition: true,
  stateWhileStopping: "SHUTDOWN",
  failedStart: "task-error",
  needsWholeMiB: false,
  resizeWhileRunning: "stored",
  showsStoredSize: true,
  machineTypeWhileRunning: "stored",
  bootOrderWhileRunning: "stored",
  nicEditWhileRunning: "stored",
  diskEditWhileRunning: "stored",
  ideChangeWhileRunning: "stored",
  diskDeleteWhileRunning: "works",
  renumbersIdeSlots: false,
  newDiskTierReadsZero: false,
  newDiskIdBreaksBoot: false,
  tinyVmdkFails: false,
};

/** Refuses what it may, and explains little. */
const strict: HypercoreBehaviour = {
  version: "9.4.0.200000",
  missingObject: "404",
  unknownTask: "uninitialized",
  taskRetention: 5 * MINUTE,
  writesClash: "per-cluster",
  refusal: "500",
  toleratesReadOnlyFields: false,
  sessionLifetime: 10 * MINUTE,
  atSessionLimit: "refuse",
  passwordChangeEndsSessions: true,
  minPasswordLength: 12,
  everyRoleCanRead: false,
  duplicateVmNames: false,
  duplicateImageNames: false,
  newVmAppears: "when-done",
  cloneKeepsTags: false,
  cloneKeepsBootOrder: false,
  cloneHonoursSize: false,
  echoesCloudInit: false,
  importsOverHttp: false,
  shareErrorShowsPassword: false,
  startWhenRunning: "500",
  stopWhenStopped: "500",
  resetWhenStopped: "500",
  resetReportsError: true,
  rebootAppliesSettings: false,
  shutdownReturnsTask: true,
  shutdownSetsDisposition: false,
  stateWhileStopping: "RUNNING",
  failedStart: "silent",
  needsWholeMiB: true,
  resizeWhileRunning: "refused",
  showsStoredSize: false,
  machineTypeWhileRunning: "refused",
  bootOrderWhileRunning: "refused",
  nicEditWhileRunning: "refused",
  diskEditWhileRunning: "refused",
  ideChangeWhileRunning: "refused",
  diskDeleteWhileRunning: "task-error",
  renumbersIdeSlots: true,
  newDiskTierReadsZero: true,
  newDiskIdBreaksBoot: true,
  tinyVmdkFails: true,
};

export const hypercoreBehaviours = { lenient, strict };

/** How long things take, in milliseconds of the simulator's clock. */
export interface HypercoreTimings {
  /** Any task without an entry of its own. */
  task: number;
  clone: number;
  /** An import or an export. */
  transfer: number;
  start: number;
  stop: number;
  /** A STOP that meets a guest which is already going down, and a RESET that reports an error. */
  troubledStop: number;
  /** Until deleting a disk that is in use fails. */
  busyIdeDisk: number;
  busyVirtioDisk: number;
  /** From the end of an upload's task until the image has its name. */
  conversion: number;
  /** Until the guest hears shutdown requests and reports its addresses. */
  guestBoot: number;
  guestShutdown: number;
}

const quick: HypercoreTimings = {
  task: 2,
  clone: 5,
  transfer: 5,
  start: 2,
  stop: 2,
  troubledStop: 20,
  busyIdeDisk: 5,
  busyVirtioDisk: 20,
  conversion: 20,
  guestBoot: 0,
  guestShutdown: 5,
};

/** The two busy-disk times and `troubledStop` follow the vendor's reports. The rest are plausible, not measured. */
const realistic: HypercoreTimings = {
  task: 1000,
  clone: 4000,
  transfer: 60_000,
  start: 3000,
  stop: 2000,
  troubledStop: 15_000,
  busyIdeDisk: 2000,
  busyVirtioDisk: 60_000,
  conversion: 20_000,
  guestBoot: 15_000,
  guestShutdown: 5000,
};

export const hypercoreTimings = { quick, realistic };
