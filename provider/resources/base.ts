import { setImmediate } from "node:timers/promises";
import * as pulumi from "@pulumi/pulumi";
import { randomId } from "../record/digest";
import { type KindName, loaderFor } from "../record/loader";
import { APPLIED_KEY, type Hidden, HIDDEN_KEY, isOffline, nameIn } from "../schema/hidden";
import { isPlainObject } from "../schema/paths";
import { Findings, LINK, prepare } from "./inputs";

interface Construction {
  kind: KindName;
  /** Its class, where that isn't named after its kind. */
  type?: string;
  name: string;
  args: object;
  options: pulumi.CustomResourceOptions;
  outputs: string[];
  secretOutputs?: string[];
}

/** What one run of a program has declared so far. */
interface Census {
  fleet: number;
  groups: Map<string, number>;
}

/** By the run's root resource, since the Automation API runs many programs in one process. */
const censuses = new WeakMap<object, Census>();

function census(): Census {
  const root = pulumi.runtime.getStackResource() ?? SteadyResource;
  const found = censuses.get(root) ?? { fleet: 0, groups: new Map<string, number>() };
  censuses.set(root, found);
  return found;
}

/** A dynamic resource whose provider is loaded from this package by name, so that Pulumi's state holds no logic. */
export abstract class SteadyResource extends pulumi.CustomResource {
  protected constructor(construction: Construction) {
    const { kind, name, options, secretOutputs = [] } = construction;
    const type = `pulumi-nodejs:dynamic/steadyvm:${construction.type ?? kind.charAt(0).toUpperCase() + kind.slice(1)}`;
    refuseMisuse(construction);
    const additionalSecretOutputs = [APPLIED_KEY, ...secretOutputs, ...(options.additionalSecretOutputs ?? [])];
    // A parent or a transformation may set `protect` too, and the SDK has no public way to ask for the result.
    const isProtected = (): boolean => (this as { __protect?: boolean }).__protect === true;
    super(type, name, propertiesOf(construction, type, isProtected), { ...options, additionalSecretOutputs });
  }
}

function refuseMisuse({ name, args, options }: Construction): void {
  const refuse = (message: string): never => {
    throw new pulumi.RunError(`${JSON.stringify(name)}: ${message}`);
  };
  if (!isPlainObject(args)) refuse("needs its arguments, `hypervisor` at the least.");
  if (options.import ?? options.id) {
    refuse(
      "Pulumi's `import` doesn't work with dynamic resources. To take over a VM, give a ClonedVm `adopt` and the VM's name.",
    );
  }
  if (isOffline(process.env) && !pulumi.runtime.isDryRun())
    refuse("STEADYVM_OFFLINE is for previews only. Nothing was changed. Unset it.");
}

/** `createUrn` builds several outputs, which only a parent's URN calls for. */
function urnOf(name: string, type: string, parent?: pulumi.Resource): pulumi.Input<string> {
  if (parent) return pulumi.createUrn(name, type, parent);
  return `urn:pulumi:${pulumi.getStack()}::${pulumi.getProject()}::${type}::${name}`;
}

function fullStackName(): string | undefined {
  try {
    return [pulumi.getOrganization(), pulumi.getProject(), pulumi.getStack()].join("/");
  } catch {
    // A unit test with Pulumi's mocks has no organization.
    return undefined;
  }
}

function nameInAlias(alias: unknown): string[] {
  if (typeof alias === "string") return [nameIn(alias)];
  return isPlainObject(alias) && typeof alias.name === "string" ? [alias.name] : [];
}

/** When `restartOn` is known, and all that it depends on is done. A VM that starts after that needs no second restart. */
async function whenReady(
  { restartOn }: { restartOn?: unknown },
  { dependsOn }: pulumi.ResourceOptions,
): Promise<number> {
  const others = [dependsOn ?? []].flat().filter((each) => !(LINK in each));
  const urns = pulumi.output(others).apply((known) => pulumi.all(known.flat().map(({ urn }) => urn)));
  // Unlike `apply`, this also resolves for a value that a preview doesn't know.
  await pulumi.isSecret(pulumi.all([restartOn, urns])).catch(() => {});
  return Date.now();
}

async function whenKnown(inputs: Record<string, unknown>): Promise<number> {
  await pulumi.isSecret(pulumi.output(inputs)).catch(() => {});
  return Date.now();
}

function propertiesOf(
  { kind, name, args, options, outputs }: Construction,
  type: string,
  isProtected: () => boolean,
): pulumi.Inputs {
  const declared = census();
  const found = new Findings();
  const inputs = prepare(args, found) as Record<string, unknown>;
  if (["clonedVm", "diskImport", "powerState"].includes(kind)) declared.fleet++;
  const group = inputs.restartGroup as pulumi.Input<{ name?: unknown }> | undefined;
  let groupName = "";
  const count = (known: { name?: unknown } | undefined): void => {
    groupName = typeof known?.name === "string" ? known.name.trim() : "";
    if (groupName) declared.groups.set(groupName, (declared.groups.get(groupName) ?? 0) + 1);
  };
  if (group) found.pending.push(pulumi.isSecret(pulumi.output(group).apply(count)).catch(() => {}));

  const readySince = kind === "powerState" ? whenReady(args, options) : undefined;
  const knownSince = kind === "powerState" ? whenKnown(inputs) : undefined;

  const describe = async (): Promise<object> => {
    await found.complete();
    // By then the rest of the program has been declared, unless it waits for something itself.
    await setImmediate();
    const { source } = args as { source?: unknown };
    const { customTimeouts: timeouts, dependsOn } = options;
    // What is empty is left out, since every field is encoded and decoded at each call of a preview.
    return {
      urn: urnOf(name, type, options.parent),
      secrets: found.secrets.length > 0 ? [...new Set(found.secrets)].sort() : undefined,
      sourceUrn: pulumi.CustomResource.isInstance(source) ? source.urn : undefined,
      protect: isProtected() || undefined,
      ignoreChanges: options.ignoreChanges ?? undefined,
      replaceOnChanges: options.replaceOnChanges ?? undefined,
      timeouts: timeouts ? { create: timeouts.create, update: timeouts.update, delete: timeouts.delete } : undefined,
      waits: (Array.isArray(dependsOn) ? dependsOn.length > 0 : dependsOn !== undefined) || undefined,
      fleetSize: declared.fleet,
      groupSize: declared.groups.get(groupName),
      stack: fullStackName(),
      aliases: options.aliases?.length ? options.aliases.flatMap(nameInAlias) : undefined,
      claim: pulumi.runtime.isDryRun() ? pulumi.runtime.unknownValue : randomId(),
      readySince: await readySince,
      knownSince: await knownSince,
    } satisfies Record<keyof Hidden, unknown>;
  };
  return {
    ...Object.fromEntries(outputs.map((key) => [key, undefined])),
    ...inputs,
    [HIDDEN_KEY]: describe(),
    __provider: loaderFor(kind),
  };
}
