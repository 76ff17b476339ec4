import type { Permission } from "../schema/api-token";
import type { Problem } from "../schema/problem";

export interface TokenPlace {
  /** As declared. A driver decides what none means. */
  user?: string;
  /** With its suffix, after a rotation. */
  name: string;
}

/** What can change in place. Whatever is missing is not managed. */
export interface TokenSettings {
  comment?: string;
  /** Seconds since the epoch, or 0 for never. */
  expires?: number;
  privilegeSeparation?: boolean;
  permissions?: Permission[];
}

export interface ObservedToken extends TokenSettings {
  /** What its users call it, such as "user@realm!name". */
  id: string;
  /** With the declared `user` filled in, so that any login finds it again. */
  place: TokenPlace;
  /** Its ownership record: at most 48 characters of `[\w.-]`, kept with the comment and not part of it. */
  mark?: string;
}

/** Credentials for programs. The rules for verbs are those of `Driver`. */
export interface TokenDriver {
  /** What has no meaning here, or would fail: a bad name, a missing user, role or privilege. It writes nothing. */
  validate(place: TokenPlace, settings: TokenSettings): Promise<Problem[]>;
  /** A fresh look. `undefined` is proof that it is gone. Each permission has all the fields that the platform has. */
  observe(place: TokenPlace): Promise<ObservedToken | undefined>;
  /** Makes it with the mark and all its settings. `token` is the secret in the form that a client passes on. */
  create(place: TokenPlace, settings: TokenSettings, mark: string): Promise<{ secret: string; token: string }>;
  /** Writes the mark and the given settings. `permissions` is the whole list: grants are added before any is taken. */
  update(token: ObservedToken, settings: TokenSettings, mark: string): Promise<void>;
  /** One that is gone already is a success. */
  revoke(token: ObservedToken): Promise<void>;
}
