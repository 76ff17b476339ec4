import { Transform, type TransformCallback } from "node:stream";
import { CHUNK, KIB } from "../limits";

/** The first batch is small and each is twice the last, so that a probe waits for little more than it needs. */
const FIRST_BATCH = 64 * KIB;
/** Stands for every empty batch. Most of a disk is empty, and collecting a buffer costs more than filling it. */
const ZEROS = Buffer.alloc(CHUNK);

/** Gathers small writes (xz's are 8 KiB) into big chunks, and keeps a few ready so that neither side waits. */
export class Batcher extends Transform {
  private batch = Buffer.allocUnsafe(FIRST_BATCH);
  private filled = 0;

  constructor() {
    super({ readableObjectMode: true, readableHighWaterMark: 4 });
  }

  override _transform(piece: Buffer, _encoding: string, done: TransformCallback): void {
    for (let taken = 0; taken < piece.length;) {
      const copied = piece.copy(this.batch, this.filled, taken);
      taken += copied;
      this.filled += copied;
      if (this.filled < this.batch.length) break;
      this.filled = 0;
      this.push(this.batch.equals(ZEROS) ? ZEROS : this.takeBatch());
    }
    done();
  }

  private takeBatch(): Buffer {
    const full = this.batch;
    this.batch = Buffer.allocUnsafe(Math.min(2 * full.length, CHUNK));
    return full;
  }

  override _flush(done: TransformCallback): void {
    done(null, this.filled > 0 ? this.batch.subarray(0, this.filled) : undefined);
  }
}
