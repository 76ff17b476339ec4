import pLimit from "p-limit";
import type { VmDriver } from "../../drivers/contract";
import type { ObservedVm } from "../../drivers/model";
import { SteadyError } from "../../errors";
import type { Desired } from "../../plan/desired";
import { bestNode, type Candidate, type Placement } from "../../plan/placement";
import { groupIdOf } from "../../plan/resources/declaration";
import { digest } from "../../record/digest";
import { recordOn } from "../../record/record-format";
import { refuseIfAny } from "../../schema/problem";
import { GIB } from "../../schema/scalars";
import type { VmSpec } from "../../schema/vm";
import type { Call } from "../kind";

/** Chooses the node for a VM whose `node` is a list, unless it is on one of them. */
export async function withNodeChosen(call: Call<VmSpec>, desired: Desired, vm?: ObservedVm): Promise<Desired> {
  const { spec, session, hidden } = call;
  const { node: choices } = spec;
  const current = vm?.stored.settings.node;
  if (!Array.isArray(choices) || desired.untouched.includes("node") || choices.includes(String(current)))
    return desired;
  // One at a time, so that each choice knows of the ones before it.
  const { node } = await session.placing(async () => {
    const placement = session.placements.get(hidden.urn) ?? (await choose(call, choices, vm));
    session.placements.set(hidden.urn, placement);
    return placement;
  });
  return { ...desired, settings: { ...desired.settings, node } };
}

async function choose(call: Call<VmSpec>, choices: string[], vm?: ObservedVm): Promise<Placement> {
  const { spec, session, hidden } = call;
  const { inventory, vms } = (await call.hypervisor()).driver;
  const group = spec.restartGroup && groupIdOf(spec.restartGroup.name, hidden.urn);
  const [nodes, members] = await Promise.all([inventory.nodes(), group ? membersOf(vms, group) : []]);
  const stranger = choices.find((choice) => !nodes.some(({ name }) => name === choice));
  const offer = `The nodes are ${nodes.map(({ name }) => name).join(", ")}`;
  if (stranger) refuseIfAny([{ path: "node", message: `there is no node ${JSON.stringify(stranger)}. ${offer}` }]);

  // A member that this run has placed may be listed by now, and on its source's node still.
  const placed = [...session.placements].map(([urn, placement]) => ({ ...placement, owner: digest(urn) }));
  const settled = members.filter(({ owner }) => owner !== call.owner && !placed.some((each) => each.owner === owner));
  const candidates = nodes
    .filter(({ name }) => choices.includes(name))
    .map((node): Candidate => {
      const coming = placed.filter((each) => each.node === node.name);
      const here = [
        ...settled.filter((each) => each.node === node.name),
        ...coming.filter((each) => group && each.group === group),
      ];
      const freeMemory =
        (node.freeMemory ?? Number.MAX_SAFE_INTEGER) - coming.reduce((sum, each) => sum + each.memory, 0);
      return { ...node, freeMemory, members: here.length };
    });
  const memory = spec.memory ?? Number(vm?.stored.settings.memory ?? GIB);
  const node = bestNode(candidates, { cores: spec.cores, memory });
  if (!node) throw new SteadyError("refused", `node: none of ${choices.join(", ")} is online.`);
  return { node, memory, group };
}

async function membersOf(vms: VmDriver, group: string): Promise<{ owner: string; node: unknown }[]> {
  const seen = await pLimit(8).map(await vms.list(), (vm) => vm.look().catch(() => undefined));
  return seen.flatMap((vm) => {
    const record = vm && recordOn(vm);
    return record?.group === group ? [{ owner: record.owner, node: vm?.stored.settings.node }] : [];
  });
}
