export const KIB = 1024;
export const MIB = 1024 * KIB;
export const GIB = 1024 * MIB;
export const TIB = 1024 * GIB;

/** The most that a file may hold, packed or unpacked. The entries of an archive count together. */
export const MAX_IMAGE_LENGTH = 16 * TIB;
/** The largest disk that a header may declare, which is also the most that VHDX can. */
export const MAX_VIRTUAL_SIZE = 64 * TIB;
/** How much of an image's start is held in memory while its headers are checked. */
export const MAX_HEAD_LENGTH = 32 * MIB;
/** Enough for every preset: `xz -9e` needs 65 MiB, and `zstd --ultra -22` or `--long` a window of 128 MiB. */
export const MAX_UNPACK_MEMORY = 128 * MIB;
/** How much may follow the data of a compressed file. A signature takes far less. */
export const MAX_TRAILER_LENGTH = 64 * KIB;
export const MAX_ARCHIVE_ENTRIES = 10_000;
/** All that describes one entry of a tar. The map of a sparse disk with 300,000 regions fits. */
export const MAX_ARCHIVE_HEADER_LENGTH = 8 * MIB;
export const MAX_SUMS_LENGTH = 16 * MIB;

/** Bytes move in pieces of about this size, so that the cost per piece doesn't count. */
export const CHUNK = MIB;

export function formatBytes(bytes: number): string {
  for (const [unit, size] of Object.entries({ TiB: TIB, GiB: GIB, MiB: MIB, KiB: KIB })) {
    if (bytes >= size) return `${Number((bytes / size).toFixed(1))} ${unit}`;
  }
  return `${Math.round(bytes)} bytes`;
}
