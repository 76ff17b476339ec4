import type { Faults, LoggedRequest } from "../../provider/testing";
import { aimsAt, type Site, type Strike } from "./site";

const labelOf = ({ method, path }: LoggedRequest) =>
  `${method} ${decodeURIComponent(path)
    .replace(/UPID:[^/]+/, "UPID")
    .replace(/content\/.+/, "content/VOLUME")
    .replace(/[0-9a-f-]{36}/g, "UUID")
    .replace(/\/\d+/g, "/N")}`;

const callOf = (request: LoggedRequest) => ({ label: labelOf(request), writes: request.method !== "GET" });

/** The part of a site that both simulators have in common. */
export function interception(
  sim: { faults: Faults; requests: LoggedRequest[] },
  clock: Site["clock"],
): Pick<Site, "calls" | "strike" | "beginOutage" | "freeze"> {
  const { faults } = sim;
  return {
    calls: () => sim.requests.map(callOf),
    strike({ label, nth, blow, before, after }: Strike) {
      const match = { when: (request: LoggedRequest) => aimsAt({ label }, callOf(request)), nth };
      const blows = {
        refuse: () => faults.refuse(match),
        "lose reply": () => faults.loseReply(match),
        hang: () => faults.hang(match),
        "fail task": () => faults.failTask(match),
        "expire login": () => faults.expireLogin(match),
      };
      const rule = blow ? blows[blow]() : before ? faults.before(match, before) : faults.after(match, after!);
      return () => (rule.remove(), rule.hits > 0);
    },
    beginOutage(outage, lasting) {
      const end = clock.now() + lasting;
      const meanwhile = (hits: (request: LoggedRequest) => boolean) => ({
        when: (request: LoggedRequest) => clock.now() < end && hits(request),
        times: Infinity,
      });
      const isWrite = ({ method, path }: LoggedRequest) => method !== "GET" && !/login|ticket/.test(path);
      const isStart = (request: LoggedRequest) =>
        /status\/start|"START"/.test(request.path + JSON.stringify(request.params));
      const rule = {
        "no answer": () => faults.drop(meanwhile(() => true)),
        "refused writes": () => faults.refuse(meanwhile(isWrite), 500, "cluster not ready - no quorum?"),
        "failing logins": () =>
          faults.refuse(
            meanwhile(() => true),
            401,
            "authentication failure",
          ),
        "failing starts": () => faults.failTask(meanwhile(isStart), "storage 'nas' is not online"),
      }[outage]();
      return () => rule.remove();
    },
    freeze() {
      const rule = faults.hang({ times: Infinity });
      return () => rule.remove();
    },
  };
}
