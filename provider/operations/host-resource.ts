import type { HostResource, HostResourceDriver, HostResourceKind } from "../drivers/host-resource-contract";
import type { SettingChange, Settings } from "../drivers/model";
import { SteadyError } from "../errors";
import { explain } from "../log";
import { describeChange } from "../plan/forecast/describe";
import { because, DELETION, type Hazard, notKnownYet, type Reason } from "../plan/forecast/forecast";
import { replacement, viewpoint } from "../plan/resources/declaration";
import { networkSettings, planHostResource } from "../plan/resources/host-resource";
import { digest } from "../record/digest";
import { hostResourceIdOf, parseHostResourceId } from "../record/ids";
import { type HostResourceMemory, hostResourceMemory } from "../record/memory";
import { retry, type RetryPolicy } from "../retry";
import type { NetworkSpec, PoolSpec } from "../schema/host-resources";
import { isWithin, isWithinAny } from "../schema/paths";
import { refuseIfAny } from "../schema/problem";
import { newClaim, remainsOf } from "./killed-creates";
import { type Call, type Kind, PartialFailure, type Prior, type Result } from "./kind";

// A network or a storage pool. Neither can carry a record, so its UUID says who made it.

type Spec = NetworkSpec | PoolSpec;
type Held<Of> = Prior<Of, HostResourceMemory>;

const RETRIES: RetryPolicy = { tries: 4 };

/** It begins with the owner, by which a replacement's preview knows the one that is about to go. */
function uuidFor(owner: string, claim: string): string {
  return (owner.slice(0, 8) + digest(claim) + digest(`${claim}.`))
    .slice(0, 32)
    .replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

function hostResourceKind<Of extends Spec>(
  kind: HostResourceKind,
  schema: Kind<Of, HostResourceMemory>["schema"],
  settingsOf: (spec: Of, observed?: Settings) => Settings,
): Kind<Of, HostResourceMemory> {
  async function driverOf(call: Call<Of>): Promise<HostResourceDriver> {
    const { hostResources, label } = (await call.hypervisor()).driver;
    if (!hostResources) throw new SteadyError("refused", `hypervisor: we make no ${kind} on ${label}.`);
    return hostResources[kind];
  }

  function wanted({ spec, name, unknown, hidden }: Call<Of>, observed?: Settings): Settings {
    const all = { name: spec.name ?? name, ...settingsOf(spec, observed), active: true, autostart: true };
    const untouched = [...unknown, ...(observed ? hidden.ignoreChanges : [])];
    return Object.fromEntries(Object.entries(all).filter(([key]) => !isWithinAny(key, untouched)));
  }

  async function look(call: Call<Of>, { id, memory }: Held<Of>): Promise<HostResource | undefined> {
    const found = (await (await driverOf(call)).list()).find(({ uuid }) => uuid === parseHostResourceId(id).uuid);
    if (!found) await (await call.hypervisor()).confirmGone(memory.cluster);
    return found;
  }

  async function refuseIfInUse(call: Call<Of>, resource: HostResource, outcome: string): Promise<void> {
    const users = await (await driverOf(call)).usersOf(resource, "all");
    if (users.length === 0) return;
    throw new SteadyError(
      "refused",
      `${outcome}, because it is in use by ${users.slice(0, 10).join(", ")}. Remove those first.`,
    );
  }

  /** Refuses a name that another has. It gives what killed creates have left. */
  async function survey(
    call: Call<Of>,
    mayBeReplaced: boolean,
  ): Promise<{ left: HostResource[]; claims: Map<string, string> }> {
    const { attempts } = await remainsOf(call);
    const all = await (await driverOf(call)).list();
    const claims = new Map(
      all.flatMap(({ uuid }) =>
        attempts.filter(({ claim }) => uuidFor(uuid, claim) === uuid).map(({ claim }) => [uuid, claim]),
      ),
    );
    const name = call.spec.name ?? call.name;
    const isOwn = ({ uuid }: HostResource): boolean =>
      claims.has(uuid) || (mayBeReplaced && call.owner.startsWith(uuid.slice(0, 8)));
    if (all.some((each) => each.settings.name === name && !isOwn(each)))
      refuseIfAny([
        {
          path: "name",
          message: `another ${kind} is called ${JSON.stringify(name)}. Choose another name, or use that one by its name`,
        },
      ]);
    return { left: all.filter(isOwn), claims };
  }

  async function converge(call: Call<Of>, uuid: string): Promise<HostResource> {
    const driver = await driverOf(call);
    const find = async (): Promise<HostResource | undefined> =>
      (await driver.list()).find((each) => each.uuid === uuid);
    return retry(call.session.clock, RETRIES, async () => {
      const observed = (await find())?.settings;
      const target = { uuid, settings: wanted(call, observed) };
      const { changes, restartedFor } = planHostResource(target.settings, observed ?? {});
      const keys = changes.map(({ key }) => key);
      if (!observed || keys.length > 0) {
        refuseIfAny(await driver.validate(target, keys));
        const cutOff = restartedFor.length > 0 ? await driver.usersOf(target, "running") : [];
        await driver.apply(target, keys, restartedFor.length > 0).finally(() => {
          if (cutOff.length > 0) call.reporter.warn(`restart ${cutOff.join(", ")} to connect to this network again.`);
        });
      }
      const now = await find();
      if (now && planHostResource(target.settings, now.settings).changes.length === 0) return now;
      throw new SteadyError("busy", `It doesn't read back as declared. Is something else changing this ${kind}?`);
    });
  }

  function resultOf(id: string, cluster: string, { uuid, settings }: HostResource): Result<HostResourceMemory> {
    const outputs = kind === "pool" ? { path: settings.path } : { bridge: settings.bridge };
    return { id, outputs: { uuid, ...outputs }, memory: { cluster, settings } };
  }

  return {
    name: kind,
    noun: kind,
    schema,
    memory: hostResourceMemory,
    deletesFirst: () => true,

    async validate(call) {
      if (call.unknown.length > 0) return undefined;
      const { left } = await survey(call, true);
      const settings = wanted(call);
      refuseIfAny(
        await (await driverOf(call)).validate({ uuid: left[0]?.uuid ?? "", settings }, Object.keys(settings)),
      );
      return undefined;
    },

    async diff(call, prior, fromState) {
      const { uuid } = parseHostResourceId(prior.id);
      const observed = fromState ? prior.memory.settings : (await look(call, prior))?.settings;
      if (!observed) return replacement(because("name", `the ${kind} is gone`, true), true, { gone: true });
      const target = { uuid, settings: wanted(call, observed) };
      const { changes, replacedFor, restartedFor } = planHostResource(target.settings, observed);
      const view = viewpoint(call, prior.spec);
      const reasonFor = (change: SettingChange): Reason =>
        because(change.key, describeChange(change, view.isSecret), view.isDrift(change.key) && view.isDrift("ipv4"));
      const unknown = call.unknown.filter((path) => !isWithin(path, "hypervisor"));
      const undecided = unknown.find((path) => ["name", "path"].includes(path));
      const cause = replacedFor
        ? reasonFor(replacedFor)
        : undecided && notKnownYet(undecided, `may replace the ${kind}`);
      if (cause) {
        if (!fromState) await refuseIfInUse(call, { uuid, settings: observed }, `${cause.path}: it can't be replaced`);
        return replacement(cause, true);
      }

      const driver = fromState ? undefined : await driverOf(call);
      if (driver && changes.length > 0)
        refuseIfAny(
          await driver.validate(
            target,
            changes.map(({ key }) => key),
          ),
        );
      const restarting = [
        ...restartedFor.map(reasonFor),
        ...unknown.filter((path) => !isWithinAny(path, ["dhcp", "dns.hosts"])).map((path) => notKnownYet(path)),
      ];
      const guests = restarting.length > 0 ? ((await driver?.usersOf(target, "running")) ?? ["its guests"]) : [];
      const hazards = guests.length > 0 ? restarting.map((reason): Hazard => ({ kind: "disconnect", ...reason })) : [];
      const harmless = changes.filter((change) => hazards.length === 0 || !restartedFor.includes(change));
      const notes = guests.length > 0 ? [`Cut off until restarted: ${guests.join(", ")}.`] : [];
      return { changes: changes.length > 0, forecast: { hazards, changes: harmless.map(reasonFor), notes } };
    },

    async create(call) {
      const [driver, cluster] = [await driverOf(call), await (await call.hypervisor()).identity()];
      const { left, claims } = await survey(call, false);
      const settings = wanted(call);
      const kept = left.find((each) => !planHostResource(settings, each.settings).replacedFor);
      for (const each of left.filter((other) => other !== kept)) {
        await refuseIfInUse(
          call,
          each,
          `A killed run left the ${kind} ${JSON.stringify(each.settings.name)}, which is kept`,
        );
        await driver.delete(each);
      }
      const claim = claims.get(kept?.uuid ?? "") ?? newClaim(call);
      const uuid = kept?.uuid ?? uuidFor(call.owner, claim);
      const id = hostResourceIdOf(uuid, claim, String(settings.name));
      try {
        return resultOf(id, cluster, await converge(call, uuid));
      } catch (error) {
        const made = { uuid, settings };
        const isRemoved =
          !kept &&
          (await driver.delete(made).then(
            () => true,
            () => false,
          ));
        if (isRemoved) throw new SteadyError("refused", `${explain(error)} No ${kind} was made.`);
        throw new PartialFailure(`${explain(error)} The next \`pulumi up\` finishes it.`, resultOf(id, cluster, made));
      }
    },

    async update(call, prior) {
      return resultOf(prior.id, prior.memory.cluster, await converge(call, parseHostResourceId(prior.id).uuid));
    },

    async read(call, prior) {
      const found = await look(call, prior);
      return found && resultOf(prior.id, prior.memory.cluster, found);
    },

    delete: (call, prior) =>
      retry(call.session.clock, RETRIES, async () => {
        const found = await look(call, prior);
        if (!found) return;
        call.requireApproval([DELETION]);
        await refuseIfInUse(call, found, "It is kept");
        await (await driverOf(call)).delete(found);
      }),
  };
}

export const networkKind = hostResourceKind<NetworkSpec>("network", (schemas) => schemas.network, networkSettings);
export const poolKind = hostResourceKind<PoolSpec>(
  "pool",
  (schemas) => schemas.pool,
  ({ path }) => ({ path }),
);
