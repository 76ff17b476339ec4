export { imageContent } from "./content";
export { type Extent, extentsOf } from "./extents";
export { fileDigest, fileDigests } from "./local-file";
export { describeOrigin } from "./origin";
export { resolveSums } from "./sums";
export { unpackVhd } from "./vhd-reader";
export { unpackVhdx } from "./vhdx-reader";
export type * from "./types";
