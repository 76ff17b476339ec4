import { randomUUID } from "node:crypto";
import type { FileContent } from "./content";
import { badParameters, fail } from "./errors";
import { GIB, MIB, type StorageOptions } from "./options";

export interface Volume {
  /** As a config names it. A linked clone's includes its base. */
  volid: string;
  kind: string;
  format: string;
  /** What a guest would see, in bytes. */
  size: number;
  ctime: number;
  /** The VM that owns it. */
  vmid?: number;
  /** Tells one disk from every other. It survives a move, a migration and a rename; a copy gets its own. */
  identity: string;
  /** Stands for the data, and passes to every copy. It begins as an imported file's SHA-256, or as "blank". */
  content: string;
  /** The volume that a linked clone reads from. */
  base?: string;
  file?: FileContent;
  /** What it held at each snapshot, by name and oldest first. A copy has none. */
  snapshots?: Record<string, Pick<Volume, "size" | "content">>;
}

export interface NewImage extends Partial<Pick<Volume, "content" | "identity" | "format">> {
  vmid: number;
  size: number;
  cloudInit?: boolean;
  /** Default: the first free `vm-ID-disk-N`. */
  name?: string;
}

const DIRECTORIES: Record<string, string> = { iso: "template/iso", vztmpl: "template/cache" };
const EXTENTS: Record<string, number> = { lvm: 4 * MIB, lvmthin: 4 * MIB, zfspool: MIB };

export function splitVolid(volid: string): [storage: string, name: string] {
  const colon = volid.indexOf(":");
  return colon < 0 ? fail(`unable to parse volume ID '${volid}'`) : [volid.slice(0, colon), volid.slice(colon + 1)];
}

export function kindOf(volid: string): string {
  return /:(iso|import|vztmpl|snippets|backup)\//.exec(volid)?.[1] ?? "images";
}

export function ownerOf(volid: string): number | undefined {
  const owner = kindOf(volid) === "images" ? /[:/](?:vm|base)-(\d+)-[^/]+$/.exec(volid)?.[1] : undefined;
  return owner ? Number(owner) : undefined;
}

export const isBase = (volid: string): boolean => /[:/]base-\d+-[^/]+$/.test(volid);

/** A storage as one node sees it. All nodes see the same instance of a shared one. */
export class Store {
  readonly name: string;
  readonly shared: boolean;
  readonly total: number;
  /** The directory, for a storage that keeps files. */
  readonly path?: string;
  used = 0;
  /** By volume id without the base. */
  private readonly byName = new Map<string, Volume>();
  private readonly clonesOf = new Map<string, number>();

  constructor(
    readonly options: StorageOptions,
    readonly node: string,
    private readonly seconds: () => number,
  ) {
    const { name, type, sizeGib = 100 * 1024, path } = options;
    this.name = name;
    this.shared = options.shared ?? (type === "nfs" || type === "rbd");
    this.total = sizeGib * GIB;
    if (type === "dir" || type === "nfs") this.path = path ?? (name === "local" ? "/var/lib/vz" : `/mnt/pve/${name}`);
  }

  get content(): string[] {
    return this.options.content ?? ["images"];
  }

  get volumes(): Volume[] {
    return [...this.byName.values()];
  }

  /** Thick LVM has no base volumes, and so no linked clones. */
  get makesBases(): boolean {
    return this.options.type !== "lvm";
  }

  find(volid: string): Volume | undefined {
    return this.byName.get(this.ownName(volid));
  }

  get(volid: string): Volume {
    return this.find(volid) ?? fail(`volume '${volid}' does not exist`);
  }

  pathOf(volid: string): string {
    const [, name] = splitVolid(this.ownName(volid));
    if (!this.path) return `/dev/${this.name}/${name}`;
    const kind = kindOf(volid);
    return `${this.path}/${kind === "images" ? `images/${name}` : name.replace(kind, DIRECTORIES[kind] ?? kind)}`;
  }

  checkHoldsImages(): void {
    if (!this.content.includes("images"))
      badParameters({ storage: `storage '${this.name}' does not support vm images` });
  }

  supports(format: string): boolean {
    return format === "raw" || (this.path !== undefined && (format === "qcow2" || format === "vmdk"));
  }

  allocate(wanted: NewImage): Volume {
    const { vmid, size, cloudInit, format = "raw", content = "blank", identity = randomUUID() } = wanted;
    const name = cloudInit ? `vm-${vmid}-cloudinit` : wanted.name;
    if (!this.supports(format)) fail(`unsupported format '${format}'`);
    const volid = name ? this.imageId(vmid, name, format) : this.freeId(vmid, format);
    if (this.find(volid)) fail(`disk image '${this.pathOf(volid)}' already exists`);
    this.needRoom(size);
    const image = { kind: "images", format, size: this.roundUp(size), vmid, identity, content };
    return this.put({ ...image, volid, ctime: this.seconds() });
  }

  link(base: Volume, vmid: number): Volume {
    const format = this.path ? "qcow2" : "raw";
    const own = this.freeId(vmid, format);
    // An LVM-thin snapshot stands alone, so neither its name nor the storage remembers the base.
    const origin =
      this.options.type === "lvmthin"
        ? { volid: own }
        : { volid: `${base.volid}/${splitVolid(own)[1]}`, base: base.volid };
    return this.put({
      ...base,
      base: undefined,
      ...origin,
      format,
      vmid,
      identity: randomUUID(),
      ctime: this.seconds(),
    });
  }

  /** Overwrites a file of the same name. */
  addFile(volid: string, file: FileContent): Volume {
    const kind = kindOf(volid);
    const format = kind === "iso" ? "iso" : volid.slice(volid.lastIndexOf(".") + 1);
    const size = (format === file.detected ? file.virtualSize : undefined) ?? file.size;
    this.needRoom(file.size);
    this.forget(volid);
    return this.put({
      volid,
      kind,
      format,
      size,
      file,
      identity: randomUUID(),
      content: file.sha256,
      ctime: this.seconds(),
    });
  }

  resize(volume: Volume, size: number): void {
    const grown = this.roundUp(size);
    this.needRoom(grown - volume.size);
    this.used += grown - volume.size;
    volume.size = grown;
  }

  makeBase(volume: Volume): Volume {
    this.forget(volume.volid);
    return this.put({ ...volume, volid: volume.volid.replace(/vm-(?=\d+-[^/]+$)/, "base-") });
  }

  /** Hands a volume to another VM, which renames it. */
  reassign(volume: Volume, vmid: number): Volume {
    const own = this.freeId(vmid, volume.format);
    this.forget(volume.volid);
    return this.put({ ...volume, vmid, volid: volume.base ? `${volume.base}/${splitVolid(own)[1]}` : own });
  }

  hasClones(volid: string): boolean {
    return (this.clonesOf.get(volid) ?? 0) > 0;
  }

  free(volid: string): void {
    if (this.hasClones(volid)) fail(`base volume '${splitVolid(volid)[1]}' is still in use by linked clones`);
    this.forget(volid);
  }

  /** Removes a volume with no checks. */
  forget(volid: string): void {
    const volume = this.find(volid);
    if (!volume) return;
    this.byName.delete(this.ownName(volid));
    this.account(volume, -1);
  }

  put(volume: Volume): Volume {
    this.byName.set(this.ownName(volume.volid), volume);
    this.account(volume, 1);
    return volume;
  }

  private account({ base, file, size }: Volume, sign: 1 | -1): void {
    this.used += sign * (file?.size ?? size);
    if (base) this.clonesOf.set(base, (this.clonesOf.get(base) ?? 0) + sign);
  }

  private needRoom(bytes: number): void {
    if (this.used + bytes > this.total) fail(`unable to create image on '${this.name}': No space left on device`);
  }

  private roundUp(size: number): number {
    const extent = EXTENTS[this.options.type] ?? 1024;
    return Math.ceil(size / extent) * extent;
  }

  private ownName(volid: string): string {
    return volid.replace(/:(\d+\/)?base-\d+-[^/]+\//, ":");
  }

  private imageId(vmid: number, name: string, format: string): string {
    return `${this.name}:${this.path ? `${vmid}/${name}.${format}` : name}`;
  }

  private freeId(vmid: number, format: string): string {
    for (let index = 0; ; index++) {
      const names = [`vm-${vmid}-disk-${index}`, `base-${vmid}-disk-${index}`];
      const rivals = names.flatMap((name) => ["raw", "qcow2", "vmdk"].map((other) => this.imageId(vmid, name, other)));
      if (!rivals.some((volid) => this.byName.has(volid)))
        return this.imageId(vmid, `vm-${vmid}-disk-${index}`, format);
    }
  }
}
