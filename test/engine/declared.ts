// One program for many tests: it declares whatever the test last asked for.
import type { TestContext } from "node:test";
import { createStack, type Stack, type StackOptions } from "../support/stack";

const program = `
  const steadyvm = require("pulumi-steadyvm");
  const { hypervisor, resources } = JSON.parse(process.env.DECLARED);
  const made = {};
  const linked = (value) => (typeof value === "string" && value.startsWith("@") ? made[value.slice(1)] : value);
  for (const [name, { type = "ClonedVm", options, ...args }] of Object.entries(resources)) {
    const inputs = Object.fromEntries(Object.entries(args).map(([key, value]) => [key, linked(value)]));
    made[name] = new steadyvm[type](name, { hypervisor, ...inputs }, options);
  }
`;

export type Resources = Record<string, Record<string, unknown>>;

/** Each resource is a `ClonedVm` unless it has a `type`. "@name" stands for an earlier one. */
export async function declaredStack(t: Pick<TestContext, "after">, hypervisor: object, options: StackOptions = {}) {
  const stack = await createStack(t, { program, ...options });
  const declare = (resources: Resources): Stack => {
    stack.env.DECLARED = JSON.stringify({ hypervisor, resources });
    return stack;
  };
  return Object.assign(stack, { declare });
}

export function urnOf(name: string, type = "ClonedVm") {
  return `urn:pulumi:test::project::pulumi-nodejs:dynamic/steadyvm:${type}::${name}`;
}
