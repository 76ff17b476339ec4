import type { Clock } from "../time";

/** Where an image is published. `path` is absolute, on the machine that runs Pulumi. */
export type ImageOrigin = { url: string } | { path: string };

/** The digest of a file as it is published, so before any unpacking. */
export interface Digest {
  algorithm: "sha256" | "sha512";
  hex: string;
}

/** A fixed VHD counts as `raw`: it is a raw disk and a footer, and only its last bytes could say otherwise. */
export type ImageFormat = "raw" | "qcow2" | "vmdk" | "vhd" | "vhdx";

export type Compression = "gz" | "xz" | "zst" | "bz2";

/** An OVA is a tar. */
export type Archive = "tar" | "zip";

/** What an image has to be. A CD image is passed on unchanged, as `raw`. */
export type ImageKind = "disk" | "iso";

export interface ImageContext {
  clock: Clock;
  progress(text: string): void;
}

export interface ProbedImage {
  /** Of the published file. */
  compression?: Compression;
  /** The image is one entry of the published file, so a hypervisor can't fetch or unpack it by itself. */
  archive?: Archive;
  format: ImageFormat;
  /** The size of the disk that a guest sees, when the start of the file tells. */
  virtualSize?: number;
}

export interface OpenImage {
  format: ImageFormat;
  virtualSize?: number;
  /** How many bytes will come, when that is known before they do. */
  length?: number;
  /**
   * The unpacked image, to be iterated once and not modified. A wrong checksum or a damaged file throws in place of
   * the last chunk, so a receiver never gets the whole of a bad image.
   */
  bytes: AsyncIterable<Buffer>;
}

export interface SpooledImage {
  format: ImageFormat;
  virtualSize: number;
  length: number;
  /** Readable until `release`. Its name says nothing about the image. */
  path: string;
}

/** An image as a driver gets it. Nothing is fetched until a method is called. */
export interface ImageContent {
  readonly origin: ImageOrigin;
  readonly checksum?: Digest;
  /** Reads only the start of the image, and refuses whatever `open` would refuse on seeing it. A zip is downloaded whole. */
  probe(): Promise<ProbedImage>;
  /** Downloads, hashes and unpacks in one pass. */
  open(): Promise<OpenImage>;
  /** The verified, unpacked image as a file, for platforms that must be told a length first. */
  spool(): Promise<SpooledImage>;
  /** Ends what is still being read and frees temporary files. Always call it. */
  release(): Promise<void>;
}
