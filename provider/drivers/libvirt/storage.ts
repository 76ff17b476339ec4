import { posix } from "node:path";
import { failedAs, SteadyError } from "../../errors";
import type { Extent } from "../../images";
import { HOUR, MINUTE, NotYet, SECOND, waitUntil } from "../../time";
import type { Advice } from "./advice";
import type { Client } from "./rpc/client";
import type { ByteRange } from "./rpc/domains";
import { Code, hasCode, ignoring, ignoringRefusal, isMissingFile } from "./rpc/errors";
import { Procedure } from "./rpc/procedures";
import { text, u32, u64, uuid } from "./rpc/xdr";
import { add, type Element, ensure, parseXml, read, serialise, set } from "./xml";

export interface Pool {
  name: string;
  uuid: string;
  type: string;
  active: boolean;
  directory: string;
  /** In bytes, as of its last refresh. */
  space?: { size: number; free: number };
}

export interface Volume {
  /** "pool/name". */
  id: string;
  path: string;
  format: string;
  size: number;
  /** The length of its file, and when that was last written, in seconds as libvirt gives them. */
  file: { length: number; written: string };
  /** When its inode last changed. A copy can't have the same, so it tells a file's second name from a copy. */
  changed?: string;
  backing?: { path: string; format: string };
}

interface NewVolume {
  format: string;
  size: number;
  /** What it is an overlay on. */
  backing?: Volume;
}

export const DEFAULT_POOL = "default";

/** The pools whose volumes are files, which is what overlays and uploads need. */
export const FILE_POOLS = ["dir", "fs", "netfs"];
const SPARSE = 1;
const BRIEFLY = 10 * SECOND;

/** Pools and their volumes. A volume goes by "pool/name". */
export class Storage {
  private known?: Promise<Pool[]>;

  constructor(
    private readonly client: Client,
    private readonly advice: Advice,
  ) {}

  pools(fresh = false): Promise<Pool[]> {
    if (fresh || !this.known) this.known = this.listPools();
    this.known.catch(() => (this.known = undefined));
    return this.known;
  }

  /** Why no volume can be made there, worded to follow an argument's name. */
  async unusable(name: string): Promise<string | undefined> {
    const usable = ({ active, type }: Pool): boolean => active && FILE_POOLS.includes(type);
    if ((await this.pools()).some((pool) => pool.name === name && usable(pool))) return undefined;
    const pools = await this.pools(true);
    const pool = pools.find((each) => each.name === name);
    if (pool && usable(pool)) return undefined;
    if (pool && FILE_POOLS.includes(pool.type))
      return `pool ${JSON.stringify(name)} is not active. To start it, ${this.advice.start({ kind: "pool", name })}`;
    const names = pools.filter(usable).map((each) => each.name);
    const offer =
      names.length > 0 ? `The usable pools are: ${names.join(", ")}` : `No pool is usable. ${await this.howToGetOne()}`;
    return pool
      ? `pool "${name}" is of type ${pool.type}, and disks have to be files. ${offer}`
      : `there is no storage pool ${JSON.stringify(name)}. ${offer}`;
  }

  /** For a host that has no usable pool, as a new one has none. */
  async howToGetOne(): Promise<string> {
    const pools = await this.pools();
    const stopped = pools.find(({ type }) => FILE_POOLS.includes(type));
    if (stopped)
      return `To start ${JSON.stringify(stopped.name)}, ${this.advice.start({ kind: "pool", name: stopped.name })}`;
    return pools.some(({ name }) => name === DEFAULT_POOL)
      ? 'Make one of type "dir"'
      : `To make one, ${this.advice.makeDefaultPool()}`;
  }

  async find(id: string): Promise<Volume | undefined> {
    const absent = ignoring(Code.noVolume, Code.noPool);
    const xml = await this.client.call(Procedure.volumeXml, handle(id), u32(0)).catch((error: unknown) => {
      // The pool still lists a file that someone removed by hand.
      return isMissingFile(error) ? undefined : absent(error);
    });
    const volume = xml && parseXml(xml.text());
    if (!volume) return undefined;
    const format = read(volume, "target/format@type") ?? "raw";
    const base = read(volume, "backingStore/path");
    return {
      id,
      path: read(volume, "target/path") ?? "",
      format: format === "iso" ? "raw" : format,
      size: Number(read(volume, "capacity")),
      file: { length: Number(read(volume, "physical")), written: read(volume, "target/timestamps/mtime") ?? "" },
      changed: read(volume, "target/timestamps/ctime"),
      backing: base ? { path: base, format: read(volume, "backingStore/format@type") ?? "raw" } : undefined,
    };
  }

  /** A file that was copied into a pool is invisible until the pool is refreshed. A preview may be waiting for it. */
  async findRefreshing(id: string): Promise<Volume | undefined> {
    const found = await this.find(id);
    if (found) return found;
    await this.refresh(poolOf(id), BRIEFLY).catch(ignoring(Code.denied, Code.accessDenied));
    return this.find(id);
  }

  /** "missing" takes proof, which only a pool of files that can be refreshed right now gives. */
  async probe(id: string): Promise<Volume | "missing" | undefined> {
    const pool = (await this.pools()).find(({ name }) => name === poolOf(id));
    if (!pool?.active || !FILE_POOLS.includes(pool.type)) return undefined;
    const look = async (): Promise<Volume | "missing"> => {
      const listed = await this.find(id);
      if (!listed) await this.client.slowCall(MINUTE, Procedure.refreshPool, poolHandle(pool), u32(0));
      return listed ?? (await this.find(id)) ?? "missing";
    };
    return look().catch(ignoringRefusal);
  }

  private async list(pool: Pool): Promise<string[]> {
    const reply = await this.client
      .call(Procedure.listVolumes, poolHandle(pool), u32(1), u32(0))
      .catch(ignoring(Code.noPool, Code.wrongState));
    return reply?.list(() => [reply.text(), reply.text(), reply.text()].slice(0, 2).join("/")) ?? [];
  }

  async listAll(): Promise<string[]> {
    const pools = (await this.pools(true)).filter(({ active }) => active);
    return (await Promise.all(pools.map((pool) => this.list(pool)))).flat();
  }

  async create(id: string, { format, size, backing }: NewVolume): Promise<Volume> {
    const volume = volumeXml(id, format, size);
    if (backing) {
      // Left out, a qcow2 base would be recorded as raw.
      add(add(volume, "backingStore"), "format", { type: backing.format });
      set(ensure(volume, "backingStore/path"), {}, backing.path);
    }
    await this.client.slowCall(
      10 * MINUTE,
      Procedure.createVolume,
      await this.holder(id),
      text(serialise(volume)),
      u32(0),
    );
    return this.made(id);
  }

  /** Flattens and converts. It ignores any size but the source's, so growing is a step of its own. */
  async copy(source: Volume, id: string, format: string, size = 0): Promise<Volume> {
    const xml = text(serialise(volumeXml(id, format, source.size)));
    await this.client
      .slowCall(12 * HOUR, Procedure.copyVolume, await this.holder(id), xml, handle(source.id), u32(0))
      .catch(this.busyIf(Code.wrongState, poolOf(id), poolOf(source.id)));
    if (size > source.size) await this.grow(id, size);
    return this.made(id);
  }

  /** Fills an empty volume. If the last writes fail, libvirt still reports success, so the file's length is checked. */
  async upload(id: string, extents: AsyncIterable<Extent> | Iterable<Extent>): Promise<void> {
    let sent = 0;
    async function* counted(): AsyncGenerator<Extent> {
      for await (const extent of extents) {
        sent += "hole" in extent ? extent.hole : extent.data.length;
        yield extent;
      }
    }
    await this.client
      .upload(Procedure.uploadVolume, [handle(id), u64(0), u64(0), u32(SPARSE)], counted())
      .catch(this.busyIf(Code.wrongState, poolOf(id)));

    const { length } = (await this.made(id)).file;
    if (length === sent) return;
    const remedy = `Pool ${JSON.stringify(poolOf(id))} may be full: make room in it, and try again`;
    throw new SteadyError("refused", `Only ${length} of the ${sent} bytes of ${id} were stored. ${remedy}.`);
  }

  read(id: string, { offset, length }: ByteRange): Promise<Buffer> {
    return this.client.download(Procedure.downloadVolume, handle(id), u64(offset), u64(length), u32(0));
  }

  async grow(id: string, size: number): Promise<void> {
    await this.client
      .slowCall(10 * MINUTE, Procedure.resizeVolume, handle(id), u64(size), u32(0))
      .catch(this.busyIf(Code.wrongState, poolOf(id)));
  }

  /** libvirt doesn't ask whether anything uses it. */
  async delete(id: string): Promise<void> {
    await this.whenFree(`${id} to be free`, HOUR, () =>
      this.client
        .slowCall(10 * MINUTE, Procedure.deleteVolume, handle(id), u32(0))
        .catch(ignoring(Code.noVolume, Code.noPool))
        .catch(this.busyIf(Code.wrongState, poolOf(id))),
    );
  }

  async refresh(name: string, patience = HOUR): Promise<void> {
    const pool = (await this.pools()).find((each) => each.name === name && each.active);
    if (!pool) return;
    await this.whenFree(`pool ${name} to finish its jobs`, patience, () =>
      this.client
        .slowCall(10 * MINUTE, Procedure.refreshPool, poolHandle(pool), u32(0))
        .catch(this.busyIf(Code.internal, name)),
    );
  }

  /** A pool that can't be refreshed, as by a read-only login, is taken as it is. */
  async refreshAll(): Promise<void> {
    const pools = (await this.pools(true)).filter(({ active, type }) => active && FILE_POOLS.includes(type));
    await Promise.all(pools.map(({ name }) => this.refresh(name).catch(ignoringRefusal)));
  }

  /**
   * For `catch`. libvirt has no code for a busy pool or volume. It uses one that, from the same call, has one other
   * meaning: the pool is not active. (A refresh that really fails stops its pool.) So the pools' state tells which it is.
   */
  private busyIf(code: number, ...names: string[]): (error: unknown) => Promise<never> {
    return async (error) => {
      if (!hasCode(error, code)) throw error;
      const pools = await this.pools(true);
      const allActive = names.every((name) => pools.some((pool) => pool.name === name && pool.active));
      throw allActive ? new SteadyError("busy", error.message) : error;
    };
  }

  /** A pool can't be refreshed, nor a volume deleted, while a copy is under way. */
  private async whenFree(what: string, timeout: number, work: () => Promise<unknown>): Promise<void> {
    const attempt = (): Promise<unknown> =>
      work().catch((error: unknown) => {
        if (failedAs(error, "busy")) return new NotYet("a volume is being copied");
        throw error;
      });
    await waitUntil({ clock: this.client.clock, what, timeout }, attempt).catch((error: unknown) => {
      // After a short wait, another try is worth making. A timeout would count as a host that doesn't answer.
      throw failedAs(error, "timeout") && timeout === BRIEFLY ? new SteadyError("busy", error.message) : error;
    });
  }

  private async made(id: string): Promise<Volume> {
    const volume = await this.find(id);
    if (!volume) throw new SteadyError("busy", `The volume ${id} vanished as soon as it was made.`);
    return volume;
  }

  private async holder(id: string): Promise<Buffer> {
    const problem = await this.unusable(poolOf(id));
    if (problem) throw new SteadyError("refused", `storage: ${problem}.`);
    return poolHandle((await this.pools()).find(({ name }) => name === poolOf(id))!);
  }

  private async listPools(): Promise<Pool[]> {
    const list = async (flags: number): Promise<{ name: string; uuid: string }[]> => {
      const reply = await this.client.call(Procedure.listPools, u32(1), u32(flags));
      return reply.list(() => ({ name: reply.text(), uuid: reply.uuid() }));
    };
    const [every, active] = await Promise.all([list(0), list(2)]);
    const described = every.map(async (pool): Promise<Pool[]> => {
      const reply = await this.client.call(Procedure.poolXml, poolHandle(pool), u32(0)).catch(ignoring(Code.noPool));
      if (!reply) return [];
      const xml = parseXml(reply.text());
      const directory = posix.resolve("/", read(xml, "target/path") ?? "");
      const space = { size: Number(read(xml, "capacity")), free: Number(read(xml, "available")) };
      return [
        {
          ...pool,
          type: read(xml, "@type") ?? "",
          directory,
          space,
          active: active.some((each) => each.uuid === pool.uuid),
        },
      ];
    });
    return (await Promise.all(described)).flat();
  }
}

/** "pool/name" for a file in a pool, and else its path. */
export function volumeAt(path: string, pools: Pool[]): string {
  const holders = pools.filter(({ directory }) => directory === posix.dirname(posix.normalize(path)));
  const pool = holders.find(({ active }) => active) ?? holders[0];
  return pool ? `${pool.name}/${posix.basename(path)}` : path;
}

/** The reverse of `volumeAt`. */
export function pathOfVolume(id: string, pools: Pool[]): string {
  const pool = pools.find(({ name }) => name === poolOf(id));
  return pool ? posix.join(pool.directory, id.slice(pool.name.length)) : posix.normalize(id);
}

/** Empty for a file that is in no pool. */
export function poolOf(id: string): string {
  return id.slice(0, Math.max(id.indexOf("/"), 0));
}

function handle(id: string): Buffer {
  return Buffer.concat([text(poolOf(id)), text(id.slice(id.indexOf("/") + 1)), text(id)]);
}

export function poolHandle(pool: Pick<Pool, "name" | "uuid">): Buffer {
  return Buffer.concat([text(pool.name), uuid(pool.uuid)]);
}

function volumeXml(id: string, format: string, size: number): Element {
  const volume = parseXml("<volume><allocation>0</allocation></volume>");
  add(volume, "name", {}, id.slice(id.indexOf("/") + 1));
  add(volume, "capacity", { unit: "bytes" }, size);
  const target = add(volume, "target");
  add(target, "format", { type: format });
  if (format === "qcow2") add(target, "compat", {}, "1.1");
  return volume;
}
