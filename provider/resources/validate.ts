import * as pulumi from "@pulumi/pulumi";
import { kindOfLoader } from "../record/loader";
import { isPlainObject } from "../schema/paths";

/**
 * For unit tests: call it from the `newResource` of Pulumi's mocks. It rejects if the resource is one of this package's,
 * and has an argument that a preview would refuse without asking the hypervisor. Other resources pass.
 */
export async function validateResource({ name, inputs }: pulumi.runtime.MockResourceArgs): Promise<void> {
  const plain = asTheProviderGets(inputs) as Record<string, unknown>;
  const kind = kindOfLoader(plain.__provider);
  if (kind) await (await import("../host/validate.js")).refuseInvalid(kind, name, plain);
}

/** Mocks are given secrets in a wrapper, and unknown values as an object. */
function asTheProviderGets(wrapped: unknown): unknown {
  const value: unknown = pulumi.runtime.unwrapRpcSecret(wrapped);
  if (pulumi.isUnknown(value)) return pulumi.runtime.unknownValue;
  if (Array.isArray(value)) return value.map(asTheProviderGets);
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, asTheProviderGets(each)]));
}
