import type { Action } from "./bodies";
import type { Cluster } from "./cluster";
import { internalError, Refusal, required } from "./failures";
import { pressPowerButton } from "./guest";
import type { Vm } from "./model";
import { failStart, hasRoom, powerOff, powerOn, reboot, requestShutdown, startObstacle } from "./power";
import { NO_TASK, type Result, type Work } from "./tasks";

/** One VM's share of the task. */
type Step = Pick<Work, "duration" | "begin" | "finish"> & { uiState?: Vm["uiState"] };
type Verb = (cluster: Cluster, vm: Vm, action: Action) => Step;

function insist(allowed: boolean): void {
  if (!allowed) throw internalError();
}

const start: Verb = (cluster, vm) => {
  const { failedStart, startWhenRunning } = cluster.behaviour;
  if (vm.run && vm.state !== "PAUSED") {
    insist(startWhenRunning === "accepted");
    return {};
  }
  const reason = failedStart === "500" && !vm.run ? startObstacle(cluster, vm) : undefined;
  if (reason !== undefined) {
    failStart(cluster, vm, reason);
    throw internalError();
  }
  return {
    duration: cluster.timings.start,
    uiState: "STARTING",
    begin: () => (vm.desiredDisposition = "RUNNING"),
    finish: () => {
      try {
        powerOn(cluster, vm);
      } catch (error) {
        if (failedStart !== "silent" || !(error instanceof Refusal)) throw error;
      }
    },
  };
};

const shutdown: Verb = (cluster, vm) => {
  insist(vm.state === "RUNNING");
  return { begin: () => requestShutdown(cluster, vm) };
};

const stop: Verb = (cluster, vm) => {
  insist(vm.run !== undefined || cluster.behaviour.stopWhenStopped === "accepted");
  const finish = (): void => powerOff(cluster, vm, "forced");
  if (!vm.run?.stopping) return { duration: cluster.timings.stop, uiState: "STOPPING", finish };
  return {
    duration: cluster.timings.troubledStop,
    begin: finish,
    finish: () => {
      throw new Refusal("Unable to stop VM '%@'", [vm.stored.name]);
    },
  };
};

const reset: Verb = (cluster, vm) => {
  if (!vm.run) {
    insist(cluster.behaviour.resetWhenStopped === "accepted");
    return {};
  }
  insist(vm.state === "RUNNING" || vm.state === "SHUTDOWN");
  if (!cluster.behaviour.resetReportsError) return { finish: () => reboot(cluster, vm, "forced") };
  return {
    duration: cluster.timings.troubledStop,
    begin: () => (vm.state = "SHUTOFF"),
    finish: () => {
      reboot(cluster, vm, "forced");
      throw new Refusal("Unable to reset VM '%@'", [vm.stored.name]);
    },
  };
};

const migrate: Verb = (cluster, vm, { nodeUUID }) => {
  insist(vm.state === "RUNNING");
  const node = required(cluster.nodes.find(({ uuid }) => uuid === nodeUUID));
  return {
    uiState: "MIGRATING",
    finish: () => {
      if (!vm.run || vm.run.nodeUUID === node.uuid) return;
      if (!hasRoom(cluster, node, vm.run.hardware.mem)) {
        throw new Refusal("Unable to migrate VM '%@': Not enough free memory", [vm.stored.name]);
      }
      vm.run.nodeUUID = vm.lastNodeUUID = node.uuid;
    },
  };
};

function whileRunning(effect: (cluster: Cluster, vm: Vm) => void): Verb {
  return (cluster, vm) => {
    insist(vm.state === "RUNNING");
    return { finish: () => vm.run && effect(cluster, vm) };
  };
}

const VERBS: Record<NonNullable<Action["actionType"]>, Verb> = {
  START: start,
  SHUTDOWN: shutdown,
  STOP: stop,
  RESET: reset,
  LIVEMIGRATE: migrate,
  REBOOT: whileRunning((cluster, vm) => {
    if (pressPowerButton(cluster, vm)) reboot(cluster, vm, "graceful");
  }),
  PAUSE: whileRunning((_cluster, vm) => (vm.state = vm.desiredDisposition = "PAUSED")),
  NMI: whileRunning(() => {}),
};

/** `POST /VirDomain/action`: one task for the whole list. */
export function act(cluster: Cluster, actions: Action[]): Result {
  const objects = actions.map((action) => action.virDomainUUID);
  cluster.tasks.checkForClash(objects);
  const steps = actions.map((action) => {
    const vm = cluster.vm(action.virDomainUUID);
    return { vm, ...VERBS[required(action.actionType)](cluster, vm, action) };
  });
  const begin = (): void => {
    for (const step of steps) {
      step.vm.uiState = step.uiState;
      step.begin?.();
    }
  };
  const clearUiState = (): void => {
    for (const { vm } of steps) vm.uiState = undefined;
  };

  if (!cluster.behaviour.shutdownReturnsTask && actions.every((action) => action.actionType === "SHUTDOWN")) {
    begin();
    return NO_TASK;
  }
  return cluster.tasks.run({
    description: [
      `${required(actions[0]).actionType} Virtual Machine %@`,
      steps.map(({ vm }) => vm.stored.name).join(", "),
    ],
    objects,
    duration: Math.max(...steps.map((step) => step.duration ?? cluster.timings.task)),
    begin,
    finish: () => {
      clearUiState();
      for (const step of steps) step.finish?.();
    },
    abandon: clearUiState,
  });
}
