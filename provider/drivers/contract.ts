import type { Seed } from "../cloud-init/seed";
import type { ImageContent } from "../images";
import type { SmbSpec } from "../schema/disk-import";
import type { Problem } from "../schema/problem";
import type { Resizable } from "../schema/vm";
import type { HostResourceDriver, HostResourceKind } from "./host-resource-contract";
import type { Inventory } from "./inventory";
import type { IsoDriver } from "./iso-contract";
import type {
  Attachment,
  Change,
  CloneMode,
  Disk,
  Effect,
  Leftover,
  Nic,
  ObservedVm,
  ReimageChange,
  ReseedChange,
  Settings,
  Source,
  Swap,
  Value,
  VmConfig,
  VmRef,
} from "./model";
import type { SnapshotDriver } from "./snapshot-contract";
import type { TokenDriver } from "./token-contract";

/**
 * One hypervisor or cluster, shared by all the resources of a run. Drivers state facts and carry out verbs; the
 * planner decides.
 *
 * - Making one does no I/O. It logs in once, on first use, and reconnects by itself until it is closed.
 * - Failures are `SteadyError`s whose kind is true, and every call has a deadline.
 * - A verb returns only when the platform has finished with it, as far as the driver can tell. After a lost reply it
 *   looks for its task or its result; it never sends a write that allocates a second time unseen.
 * - A verb may be called again after it failed or its process died at any point, and then finishes the job.
 * - Whatever only reads needs only read rights.
 */
export interface Driver<Vm extends ObservedVm = ObservedVm, From extends Source = Source> {
  /** For messages, as in "libvirt at qemu:///system". */
  readonly label: string;
  /** Differs between two clusters, and is the same through every node, address and login of one. */
  identity(): Promise<string>;
  /** Whether an earlier `identity` is this cluster's, where that takes more than comparing the two. */
  recognises?(identity: string): Promise<boolean>;
  readonly vms: VmDriver<Vm, From>;
  readonly images: ImageDriver;
  readonly isos: IsoDriver;
  readonly inventory: Inventory;
  /** Missing on a platform where we make neither. */
  readonly hostResources?: Record<HostResourceKind, HostResourceDriver>;
  /** Missing on a platform that has nothing like a token. */
  readonly tokens?: TokenDriver;
  /** For `steadyvm doctor`. It writes nothing. */
  survey(): Promise<Survey>;
  close(): Promise<void>;
}

/** What a hypervisor offers to one login. */
export interface Survey {
  /** As in "Acme 9.2". */
  version: string;
  /** Why this version can't be relied on, with the remedy. */
  versionProblem?: string;
  /** For each resource that the platform has, what the login lacks, each worded with its remedy; `undefined` if it can't be told. */
  lacks: Partial<Record<"ClonedVm" | "DiskImport" | "PowerState" | "ApiToken", string[] | undefined>>;
  /** Names by kind, such as "storages". */
  offers: Record<string, string[]>;
}

/** The resource on whose behalf a verb runs. */
export interface Reporter {
  /** Replaces the resource's progress line. */
  progress: (text: string) => void;
  /** Stays in the run's output. */
  warn: (text: string) => void;
}

/** The pure part of a driver, which is all that the planner sees. */
export interface VmRules<Vm extends ObservedVm = ObservedVm> {
  /** The first three bytes of the MACs that we make up. */
  readonly macPrefix: string;
  /** What a new VM gets where the program says nothing. */
  readonly initialSettings: Settings;
  /** Whether `create` attaches `seed`. If so, it also gives each NIC the requested MAC, which the seed refers to. */
  readonly seedsAtCreation: boolean;

  /**
   * What `change` takes on a running VM, given `all` the changes made with it. When in doubt, it is not live.
   * Swaps are made while the VM is off whatever the answer, unless it is "never".
   */
  classify(change: Change, vm: Vm, all: Change[]): Effect;
  /** The other settings that the platform changes along with this one, whatever the program says. */
  sideEffects?(change: Change, vm: Vm): Settings;
  /** The other settings that the headroom among the `wanted` ones takes. Missing on a platform with no headroom. */
  forHeadroom?(wanted: Settings, vm: Vm): Settings;
  /** Where volumes are named after their keys, whether this is one for another key than "boot". */
  isNamedAsData?(disk: Disk, vm: Vm): boolean;
  /** Whether `disk`, which is in the old boot disk's slot, is the one that a reimage has put there and made bootable. */
  isSwappedIn?(disk: Disk, swap: Swap, vm: Vm): boolean;
  /** For values that the platform respells, such as a machine type that it expands. Asked only if they differ. */
  equivalent?(key: string, declared: Value, observed: Value | undefined): boolean;
  /**
   * Chooses what the program left open about a new disk. `taken` are the VM's disks and those planned before it.
   * `keptVolumes` are those of its former disks that still exist.
   */
  placeDisk(key: string, wanted: NewDisk, vm: Vm, taken: Disk[], keptVolumes?: string[]): Disk;
  /** Where a device goes, or nothing if there is no room. `wanted.place` is where it is or was, if anywhere. */
  placeAttachment(wanted: NewAttachment, vm: Vm, taken: { places: string[]; disks: Disk[] }): string | undefined;
  /** What a CD drive calls an ISO that we have imported. */
  isoName(place: ImagePlace): string;
  /** The MAC for a NIC of a new VM, where its settings call for a certain one. */
  macFor?(settings: Settings): string | undefined;
}

export type NewAttachment = Omit<Attachment, "place"> & { place?: string };

export type NewDisk = Pick<Disk, "size" | "settings"> & Partial<Pick<Disk, "bus" | "slot">>;

export interface ListedVm<Vm extends ObservedVm = ObservedVm> {
  vmId: string;
  /**
   * Cheaper than `observe`, since it uses what was asked for all VMs at once. So it may be as old as the listing.
   * With `few`, most will not be looked at, and nothing more is asked about them all.
   */
  look(options?: { few: boolean }): Promise<Vm | undefined>;
}

export type SourceQuery = { name: string } | { vm: VmRef } | { image: StoredImage };

/**
 * A new VM. `create` has to honour `name`, `record`, `source`, `clone`, `storage`, and whatever can't be changed
 * afterwards. It may apply more; the update that follows sees to the rest.
 */
export interface NewVm<From extends Source = Source> {
  name: string;
  record: string;
  source?: From;
  clone?: CloneMode;
  /** For the disks that come from the source. */
  storage?: string;
  settings: Settings;
  /** What was declared about the boot disk. */
  bootDisk?: Partial<NewDisk>;
  /** The declared NICs, with the declared settings. `mac` is declared or made up. */
  nics: Nic[];
  seed?: Seed;
}

/** What the record that a VM has now says is unfinished. Release 0.1.0 noted nothing else of the volumes that it made for that. */
export interface Begun {
  creation: boolean;
  swaps: Swap[];
}

export interface Stop<From extends Source = Source> {
  /** Whether a start is to follow. */
  restarts: boolean;
  /** What is still to be changed before that. */
  changes: Change<From>[];
}

/** A count of CPUs, and bytes of memory. */
export type Online = Partial<Record<Resizable, number>>;

export interface Search {
  /** Lists afresh, once any creation that another process began, and that may turn out to have this name, has ended. */
  afterCreations?: Reporter;
  /** For previews: a name that this run's listing lacks is taken to be free, so that a fleet costs one listing. */
  trustListing?: boolean;
}

/** A driver gets back the very `Vm` and `From` objects that it gave out, so they may hold more than the model. */
export interface VmDriver<Vm extends ObservedVm = ObservedVm, From extends Source = Source> extends VmRules<Vm> {
  /** Missing on a platform that has none. */
  readonly snapshots?: SnapshotDriver<Vm>;

  /**
   * A fresh look. `undefined` is proof that it is gone: a VM that we may not see or can't reach throws.
   * `stored` is from an earlier look, and helps to recognise its disks.
   */
  observe(vm: VmRef & { stored?: VmConfig }): Promise<Vm | undefined>;
  /**
   * Adds those of these settings that cost requests of their own, and that a plain look therefore leaves out. A later
   * `observe` of the result has them too.
   */
  withSettings?(vm: Vm, keys: string[]): Promise<Vm>;
  /** For `doctor --adopt`: what is worth declaring, and a sentence for each thing that no argument covers. */
  declarable(vm: Vm): Promise<{ vm: ObservedVm; remarks: string[] }>;
  /** The VMs with this name, id or UUID, each seen afresh. A listing from this run may lead to them. */
  find(nameOrId: string, options?: Search): Promise<Vm[]>;
  /** Every VM in sight, as cheaply as the platform allows. */
  list(): Promise<ListedVm<Vm>[]>;
  /** Refuses, saying what is on offer, if there is no such source or more than one. */
  resolveSource(query: SourceQuery): Promise<From>;

  /** The VM that `create` would leave, with no writes. Refuses what `create` would refuse. */
  draft(request: NewVm<From>): Promise<Vm>;
  /**
   * What would make these changes fail and takes a look-up to know: a missing network, storage, node or privilege,
   * more cores than the host has. `vm` may be a draft. It never refuses what might work.
   */
  validate(vm: Vm, changes: Change<From>[]): Promise<Problem[]>;

  /**
   * Makes a stopped VM that is no template, and that carries the record from the moment it can be found.
   * `unfinished` is what an earlier attempt left: the work goes on from there.
   */
  create(request: NewVm<From>, unfinished: Vm | undefined, reporter: Reporter): Promise<VmRef>;
  /**
   * Stores the record on the VM, or with `undefined` removes it. People's text in the same field stays.
   * A VM that is `borrowed` isn't ours, so nothing else may be noted on it.
   */
  writeRecord(vm: Vm, record: string | undefined, about?: { borrowed?: boolean; begun?: Begun }): Promise<void>;

  /** Whether the record can grow by what an unfinished change adds. Missing where it has a field of its own. */
  hasRoomForRecord?(vm: Vm): boolean;

  /** Does the slow part of a swap while the VM still runs, leaving its configuration as it is. */
  prepare?(vm: Vm, change: ReimageChange<From> | ReseedChange, reporter: Reporter): Promise<void>;
  /**
   * Makes changes, and touches nothing else. It never stops or starts the VM.
   * With "now" they are all live, and show in both configs afterwards. With "nextStart" they have to reach `stored`,
   * and reach the guest too only if the platform can't help it. A disk grows at once either way.
   */
  apply(vm: Vm, changes: Change<From>[], when: "now" | "nextStart", reporter: Reporter): Promise<void>;
  /**
   * By a fresh look and in words, what else needs a leftover: other VMs, snapshots, overlays. Missing where nothing can.
   * Only with `toErase` may it write or wait, as to have a storage list its files anew. A preview never says that.
   */
  usersOf?(vm: Vm, leftover: Leftover, options?: { toErase: boolean }): Promise<string[]>;
  /**
   * Erases leftovers. It passes over what is gone, what is attached, and what wasn't made for this VM.
   * `reporter` hears of a disk that stays for want of proof.
   */
  erase(vm: Vm, leftovers: Leftover[], reporter?: Reporter): Promise<void>;

  /**
   * What a running VM would lose by a stop, or what would keep it from starting again, with the remedy. It asks afresh,
   * passes over what `changes` replace, and never refuses what might work.
   */
  validateStop?(vm: Vm, stop: Stop<From>): Promise<string | undefined>;
  /**
   * Where a start has to wait for slow work of ours, keeps such work from beginning until the result is called.
   * It gives nothing while some is under way.
   */
  holdSlowWork?(): (() => void) | undefined;

  /** A cold start. A failure carries the platform's own reason. */
  start(vm: Vm, reporter: Reporter): Promise<void>;
  /**
   * Starts a VM as it was running when this process last asked it to shut down, and leaves what is stored as it is. It
   * resolves to false if it doesn't know how that was.
   */
  startAsItRan?(vm: Vm): Promise<boolean>;
  /** Wakes a VM that is paused or saved. */
  resume(vm: Vm, reporter: Reporter): Promise<void>;
  /**
   * Asks the guest to shut down, without waiting for it. Called every few seconds until the VM is off.
   * A platform that cuts the power by itself must not do so within `forcedAfter` milliseconds, which may be infinite.
   */
  requestShutdown(vm: Vm, forcedAfter: number): Promise<void>;
  /**
   * Leaves it to the platform to start a guest that is shutting down, if it is off within `timeout` milliseconds.
   * It resolves to false if the platform can't take that on yet.
   */
  handOverRestart?(vm: Vm, timeout: number): Promise<boolean>;
  /** Undoes `handOverRestart`, whichever process asked for it. The guest goes on shutting down. */
  callOffRestart?(vm: Vm): Promise<void>;
  /** Cuts the power. A VM that turns out to be off already is a success. */
  forceOff(vm: Vm): Promise<void>;
  /** Resolves at the VM's next change of power, so that waits needn't poll. */
  nextEvent?(vm: VmRef, signal: AbortSignal): Promise<void>;

  /** What the guest has online, as far as its agent says. It is empty if there is no agent, or we may not ask. */
  online?(vm: Vm): Promise<Online>;
  /** Asks the guest's agent to bring all CPUs and memory online. It may take a moment to show. */
  bringOnline?(vm: Vm): Promise<void>;

  /** The guest's addresses by MAC, unfiltered. Empty while the platform doesn't know; "denied" if we may not ask. */
  addresses(vm: Vm): Promise<Record<string, string[]>>;

  /** Waits for a deletion that a killed run began. For a platform where one goes on with no sign on the VM. */
  awaitDeletion?(vm: Vm): Promise<void>;
  /** Why `destroy` would refuse: clones depend on it, it is protected, or a disk outside `ours` can't be spared. */
  validateDestroy(vm: Vm, ours: Disk[], leftovers: Leftover[]): Promise<string | undefined>;
  /**
   * Removes a VM that is off, the disks in `ours`, and its seed. The VM goes last, so that a second try finds it.
   * `erase` has been given the `leftovers` already. Those that only the VM's own snapshots needed go now.
   */
  destroy(vm: Vm, ours: Disk[], reporter: Reporter, leftovers?: Leftover[]): Promise<void>;
}

export interface ImagePlace {
  /** Already versioned. Lower-case letters, digits, dots and hyphens; at most 63. */
  name: string;
  storage?: string;
  node?: string;
}

export interface StoredImage {
  /** Lets `observe` find it again. */
  id: string;
  name: string;
  storage?: string;
  /** Of the disk that the guest sees. */
  size: number;
  record?: string;
  /** How it has been changed since its import, if the platform can tell that it has. */
  altered?: string;
  /** Where an image is a VM. An update gives it its hardware and turns it into a template. */
  vm?: VmRef;
}

export interface NewImage extends ImagePlace {
  record: string;
  from: { content: ImageContent } | { smb: SmbSpec };
  /** The declared hardware, for whatever can't be changed afterwards. */
  settings: Settings;
  bootDisk?: Partial<NewDisk>;
}

export interface ImageDriver {
  /** Whether an image is a template VM, which can take `hardware`. */
  readonly asTemplates: boolean;
  /** What would make `import` fail, without fetching or writing anything. */
  validate(request: NewImage): Promise<Problem[]>;
  /** Whatever holds this name, finished or not. With `afterCreations`, as for VMs. */
  find(place: ImagePlace, options?: { afterCreations?: Reporter }): Promise<StoredImage | undefined>;
  /** A fresh look. `undefined` is proof that it is gone. */
  observe(id: string): Promise<StoredImage | undefined>;
  /**
   * Stores the content, verified and whole. The record is there from the moment `find` can see anything.
   * `unfinished` is what an earlier attempt left, whose content can't be trusted. A failure leaves nothing behind.
   */
  import(request: NewImage, unfinished: StoredImage | undefined, reporter: Reporter): Promise<StoredImage>;
  writeRecord(image: StoredImage, record: string): Promise<void>;
  /** Refuses, naming them, while any VM or volume depends on it. */
  delete(image: StoredImage, reporter: Reporter): Promise<void>;
}
