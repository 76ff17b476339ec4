import type { LoggedRequest } from "./exchange";

/** Which requests a rule applies to. Every given field must agree; `{}` matches all requests. */
export interface RequestMatch {
  method?: string;
  /** A string matches the end of the path, and `*` in it stands for one segment. */
  path?: string | RegExp;
  when?: (request: LoggedRequest) => boolean;
  /** Begin at the nth matching request after the rule is added. Default 1. */
  nth?: number;
  /** How many requests to act on. Default 1; `Infinity` is allowed. */
  times?: number;
}

export type Fault =
  | { kind: "refuse"; status: number; message: string }
  | { kind: "drop" }
  | { kind: "lose-reply"; status?: number }
  | { kind: "hang"; afterEffect: boolean }
  | { kind: "fail-task"; message: string; afterEffect: boolean }
  | { kind: "expire-login" };

export type Hook = (request: LoggedRequest) => unknown;

export interface FaultRule {
  /** How many requests the rule has acted on. Assert on it, so that a mistyped path cannot pass unnoticed. */
  readonly hits: number;
  remove(): void;
}

/** What the rules ask the server to do with one request. */
export interface FaultPlan {
  before: Hook[];
  after: Hook[];
  faults: Fault[];
}

type Action = (plan: FaultPlan) => void;

/** The ways in which a test makes a simulator misbehave. */
export class Faults {
  /** Added before every request is handled, in milliseconds. */
  latency: number | ((request: LoggedRequest) => number) = 0;
  private readonly rules = new Set<(request: LoggedRequest, plan: FaultPlan) => void>();

  /** Answers with an error, and changes nothing. */
  refuse(match: RequestMatch, status = 500, message = "simulated failure"): FaultRule {
    return this.inject(match, { kind: "refuse", status, message });
  }

  /** Cuts the connection before the request takes effect. */
  drop(match: RequestMatch): FaultRule {
    return this.inject(match, { kind: "drop" });
  }

  /** Lets the request take effect, then cuts the connection or, like a proxy that gave up, answers with `status`. */
  loseReply(match: RequestMatch, status?: number): FaultRule {
    return this.inject(match, { kind: "lose-reply", status });
  }

  /** Keeps the connection open and never answers. */
  hang(match: RequestMatch, { afterEffect = false } = {}): FaultRule {
    return this.inject(match, { kind: "hang", afterEffect });
  }

  /** Accepts the request, then fails the task that it starts. A request that starts no task is not affected. */
  failTask(match: RequestMatch, message = "simulated task failure", { afterEffect = false } = {}): FaultRule {
    return this.inject(match, { kind: "fail-task", message, afterEffect });
  }

  /** Ends every login session just before the request is handled. */
  expireLogin(match: RequestMatch): FaultRule {
    return this.inject(match, { kind: "expire-login" });
  }

  inject(match: RequestMatch, fault: Fault): FaultRule {
    return this.add(match, (plan) => plan.faults.push(fault));
  }

  /** Runs, and awaits, a hook before the request takes effect. */
  before(match: RequestMatch, hook: Hook): FaultRule {
    return this.add(match, (plan) => plan.before.push(hook));
  }

  /** Runs, and awaits, a hook after the request took effect and before the client hears of it. */
  after(match: RequestMatch, hook: Hook): FaultRule {
    return this.add(match, (plan) => plan.after.push(hook));
  }

  clear(): void {
    this.rules.clear();
    this.latency = 0;
  }

  /** For the server: counts the request against every rule. */
  planFor(request: LoggedRequest): FaultPlan {
    const plan: FaultPlan = { before: [], after: [], faults: [] };
    for (const rule of this.rules) rule(request, plan);
    return plan;
  }

  private add({ method, path, when, nth = 1, times = 1 }: RequestMatch, action: Action): FaultRule {
    const pattern = typeof path === "string" ? suffixPattern(path) : path;
    let seen = 0;
    const apply = (request: LoggedRequest, plan: FaultPlan): void => {
      if (method && method.toUpperCase() !== request.method) return;
      if (pattern && request.path.search(pattern) < 0) return;
      if (when && !when(request)) return;
      if (++seen < nth || rule.hits >= times) return;
      rule.hits++;
      action(plan);
    };
    const rule = { hits: 0, remove: () => void this.rules.delete(apply) };
    this.rules.add(apply);
    return rule;
  }
}

function suffixPattern(path: string): RegExp {
  const literals = path.split("*").map((part) => part.replace(/[^\w/]/g, "\\$&"));
  return new RegExp(`${literals.join("[^/]+")}$`);
}
