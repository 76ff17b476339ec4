import type { ImageContent } from "../images";
import type { ImagePlace, Reporter } from "./contract";
export interface StoredIso {
  size: number;
}

/** An ISO can carry no record. Its name holds a random claim instead, so whatever has that name is ours. */
export interface IsoDriver {
  /** Fills in what the program left open. It refuses, with look-ups alone, a place where `import` would fail. */
  choosePlace(wanted: ImagePlace): Promise<ImagePlace>;
  /** A fresh look. `undefined` is proof that no whole ISO is there. */
  find(place: ImagePlace): Promise<StoredIso | undefined>;
  /** Stores the content, in place of whatever an earlier attempt left. */
  import(place: ImagePlace, content: ImageContent, reporter: Reporter): Promise<void>;
  /** By a fresh look and in words, the VMs and snapshots that name it. */
  usersOf(place: ImagePlace): Promise<string[]>;
  /** Also removes what an unfinished import left. It passes over what is gone. */
  delete(place: ImagePlace): Promise<void>;
}
