import { SteadyError } from "../../errors";
import { retry } from "../../retry";
import { SECOND } from "../../time";
import type { Reporter } from "../contract";
import type { VmRef } from "../model";
import type { Method, Params } from "./api";
import { type Cluster, type Place, vmPath } from "./cluster";
import {
  type Config,
  DRIVE_KEY,
  keyOf,
  parseProperties,
  printProperties,
  sameMeaning,
  UNUSED_KEY,
  VOLUME_KEY,
} from "./config";
import { ignoring, LOCK_TIMEOUT, NO_SUCH_VM, says } from "./failures";
import { type Configs, rawConfigs, observe, type ProxmoxVm, readConfigs, uuidOf } from "./observe";
import { joinNotes, type Notes, splitNotes } from "./notes";

/** A drive's value that makes a volume. */
const ALLOCATES = /^[^/:,]+:([\d.]+|cloudinit)(,|$)/;

/**
 * Changes one VM's config. Each write carries the digest of the last read, so it fails if anyone else has written
 * since, and so does the repeat of a write whose reply was lost.
 */
export class Editor {
  constructor(
    readonly cluster: Cluster,
    public vm: VmRef & Place,
    private configs: Configs,
    readonly reporter?: Reporter,
  ) {}

  static async open(cluster: Cluster, vm: VmRef & Place, reporter?: Reporter): Promise<Editor> {
    return new Editor(cluster, vm, await readOwn(cluster, vm), reporter);
  }

  get stored(): Config {
    return this.configs.stored;
  }

  get current(): Config {
    return this.configs.current;
  }

  get digest(): string {
    return this.configs.digest;
  }

  get notes(): Notes {
    return splitNotes(this.stored.description);
  }

  /** Whether a drive has the volume, or is staged to have it. */
  isAttached(volume: string): boolean {
    return [this.current, this.stored].some((config) => keyOf(config, volume, DRIVE_KEY));
  }

  async reload(): Promise<void> {
    this.configs = await readOwn(this.cluster, this.vm);
  }

  /** `undefined` deletes a key. For a value that the guest already has, it only drops what is staged for that key. */
  async write(edits: Config): Promise<void> {
    if (await this.writeLast(edits)) await this.reload();
  }

  /**
   * Like `write`, but doesn't read the new digest, so this editor can't write again. Says whether there was anything to
   * write.
   */
  async writeLast(edits: Config): Promise<boolean> {
    const { current, stored, digest } = this.configs;
    const keys = Object.keys(edits);
    const same = keys.filter((key) => sameMeaning(key, edits[key], current[key]));
    const changed = keys.filter((key) => !same.includes(key));
    const revert = same.filter((key) => stored[key] !== current[key]);
    if (changed.length + revert.length === 0) return false;

    const params = {
      ...Object.fromEntries(changed.map((key) => [key, edits[key]])),
      delete: changed.filter((key) => edits[key] === undefined).join() || undefined,
      revert: revert.join() || undefined,
      digest,
    };
    // The proxy gives a PUT 30 seconds, which making or erasing a volume can exceed.
    const slow = changed.some(
      (key) => UNUSED_KEY.test(key) || (VOLUME_KEY.test(key) && ALLOCATES.test(edits[key] ?? "")),
    );
    const { cluster, vm, reporter } = this;
    await this.guarded(() =>
      slow
        ? cluster.tasks.run("POST", vmPath(vm, "/config"), params, { what: "its disks", reporter })
        : cluster.api.write("PUT", vmPath(vm, "/config"), params),
    );
    return true;
  }

  /** Writes a drive again without its `size=`, which makes Proxmox look up the volume's true size. */
  async refreshSize(key: string): Promise<void> {
    const drive = printProperties({ ...parseProperties(this.stored[key], key), size: undefined });
    const params = { [key]: drive, digest: this.digest };
    await this.guarded(() => this.cluster.api.write("PUT", vmPath(this.vm, "/config"), params));
    await this.reload();
  }

  async task(method: Method, rest: string, params: Params, what: string): Promise<void> {
    const { cluster, vm, reporter } = this;
    await this.guarded(() => cluster.tasks.run(method, vmPath(vm, rest), params, { what, reporter }));
    await this.reload();
  }

  /** Erases a detached volume. One that a snapshot still needs stays. */
  async erase(volume: string | undefined): Promise<void> {
    const key = keyOf(this.current, volume, UNUSED_KEY);
    if (key) await this.write({ [key]: undefined }).catch(ignoring(/still in use \(snapshot/));
  }

  private async guarded(write: () => Promise<unknown>): Promise<void> {
    try {
      await write();
    } catch (error) {
      if (says(error, LOCK_TIMEOUT)) await this.cluster.tasks.idle(this.vm, this.reporter);
      throw says(error, NO_SUCH_VM) ? movedAway(this.vm) : error;
    }
  }
}

export function movedAway({ vmId, node }: Place): SteadyError {
  return new SteadyError("busy", `VM ${vmId} is no longer on ${node}.`);
}

async function readOwn(cluster: Cluster, vm: VmRef & Place): Promise<Configs> {
  const configs = await readConfigs(cluster, vm).catch(ignoring(NO_SUCH_VM));
  if (!configs || uuidOf(configs.current, vm.vmId) !== vm.uuid) throw movedAway(vm);
  return configs;
}

/** Repeats work that reads the VM before it writes. After a quick restart, 9.2 can hold a VM's lock for 30 seconds. */
export function retryWhileBusy<T>({ clock }: Cluster, work: (again: boolean) => Promise<T>): Promise<T> {
  return retry(clock, { tries: 6, firstPause: SECOND / 16 }, work);
}

/** The first try uses the config that the caller saw. If that is out of date, the digest makes the write fail. */
export async function writeRecord(cluster: Cluster, vm: ProxmoxVm, record: string | undefined): Promise<void> {
  const overtaken = await retryWhileBusy(cluster, async (again) => {
    const seen = (again && (await observe(cluster, vm))) || vm;
    const editor = new Editor(cluster, seen, rawConfigs.get(seen) ?? (await readOwn(cluster, seen)));
    const { notes } = editor;
    if (![vm.record, record, undefined].includes(notes.record)) return true;
    await editor.writeLast({ description: joinNotes({ ...notes, record }) });
    return false;
  });
  if (overtaken) throw new SteadyError("busy", "Another run has just written to it.");
}
