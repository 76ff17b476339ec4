import * as pulumi from "@pulumi/pulumi";
import { formatPath, isPlainObject } from "../schema/paths";
import { OPEN_MAPS, SECRET_ARGUMENTS } from "./secrets.generated";

/** A URL with a password, and a libvirt device with a password or a cookie. */
const WITH_CREDENTIAL = [/^\s*\w+:\/\/[^/:]*:.+@/, /^\s*<.*(\spasswd\s*=|<cookie\s)/s];

/** A resource that others refer to by its id, which unlike its outputs stays known while it is updated. */
export const LINK = Symbol.for("pulumi-steadyvm.link");

/** What a walk over the arguments has found. The lists are whole once `complete` has resolved. */
export class Findings {
  readonly secrets: string[] = [];
  readonly pending: Promise<unknown>[] = [];

  async complete(): Promise<void> {
    while (this.pending.length > 0) await Promise.all(this.pending.splice(0));
  }
}

export function isLater(value: unknown): value is Promise<unknown> | pulumi.OutputInstance<unknown> {
  return pulumi.Output.isInstance(value) || value instanceof Promise;
}

/** The arguments as Pulumi is to send them: credentials marked secret, and our resources turned into links. */
export function prepare(value: unknown, found: Findings, at: PropertyKey[] = []): unknown {
  // A block says for itself which of its arguments are secret.
  const isBlock = isPlainObject(value) && !isLater(value) && !Buffer.isBuffer(value);
  const isCredential =
    SECRET_ARGUMENTS.includes(String(at.at(-1))) && !OPEN_MAPS.includes(String(at.at(-2))) && !isBlock;
  const holdsCredential = typeof value === "string" && WITH_CREDENTIAL.some((pattern) => pattern.test(value));
  if (value !== undefined && (isCredential || holdsCredential)) {
    found.secrets.push(formatPath(at));
    return pulumi.secret(value);
  }
  if (isLater(value)) {
    const output: pulumi.Output<unknown> = pulumi.output(value as pulumi.Input<object>);
    const prepared = output.apply((known) => prepare(known, found, at));
    const noteIfSecret = async (): Promise<void> => {
      if (await pulumi.isSecret(output)) found.secrets.push(formatPath(at));
      // This waits for `apply`, which may find more.
      await pulumi.isSecret(prepared);
    };
    found.pending.push(noteIfSecret().catch(() => {}));
    return prepared;
  }
  if (pulumi.CustomResource.isInstance(value)) return LINK in value ? { [String(value[LINK])]: value.id } : value;
  if (Array.isArray(value)) return value.map((each, index) => prepare(each, found, [...at, index]));
  if (Buffer.isBuffer(value)) return prepare(value.toString(), found, at);
  if (value instanceof Date) return value.toJSON();
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, prepare(each, found, [...at, key])]));
}

/** In a preview, every output of a resource that changes is unknown, even one that follows from its inputs. */
export function orInPreview<T>(
  resource: pulumi.Resource,
  output: pulumi.Output<T>,
  foreseen: () => pulumi.Input<T | undefined>,
): pulumi.Output<T> {
  if (!pulumi.runtime.isDryRun()) return output;
  const { isKnown } = output as unknown as { isKnown: Promise<boolean> };
  const choose = async (): Promise<unknown> =>
    (await isKnown) ? output : pulumi.output(foreseen()).apply((value) => value ?? output);
  return resource.urn.apply(choose) as pulumi.Output<T>;
}
