import pLimit from "p-limit";
import { z } from "zod";
import { SteadyError } from "../../errors";
import { type Clock, MINUTE, NotYet, SECOND, waitUntil } from "../../time";
import { type HttpReply, HttpUnreachable, type StreamedBody } from "../../transport/http";
import { Listing } from "../listing";
import type { HypercoreConnection } from "./connection";
import { parseJson, reasonIn } from "./replies";
import { Session } from "./session";
import { SlowWork } from "./slow-work";
import { failureOf, Tasks, type TaskWait } from "./tasks";
import { type Collection, COLLECTIONS, type Item, type RoleName, type WriteResult, writeResult } from "./wire";

const READ_TIMEOUT = 30 * SECOND;
const TASK_TIMEOUT = 15 * MINUTE;
/** How long the result of a write that has no task may take to show. */
const RESULT_TIMEOUT = MINUTE;
/** Tries of a write whose failure no other task explains, and tries in all. */
const MAX_UNEXPLAINED = 3;
const MAX_TRIES = 30;

export interface Write extends Partial<TaskWait> {
  /** Completes "could not …", as in `delete VM "web"`. */
  what: string;
  /** The role that a 403 is taken to be missing. */
  role: RoleName;
  method: "POST" | "PUT" | "PATCH" | "DELETE";
  /** Below /rest/v1. */
  path: string;
  body?: unknown;
  /** Makes the body once the write's turn has come, from a fresh look. `undefined` means that nothing is left to do. */
  compose?: () => Promise<unknown>;
  upload?: StreamedBody;
  /**
   * Checks whether the write has had its effect. It is asked after a lost reply, the generic 500, or a task tag that
   * is empty or has expired. The write is sent again only after this has said no. It must not write.
   */
  isDone: () => Promise<boolean>;
  /** For a request whose effect may never come, such as asking a guest to shut down: acceptance is enough. */
  acceptanceSuffices?: boolean;
  /** Whether a failure may be followed by another try. Default: true. */
  retry?: boolean;
  /** Kept out of error messages. */
  secrets?: string[];
}

/** One cluster's REST API. Reads overlap; writes take turns, because the cluster fails those that overlap a task. */
export class HypercoreApi {
  readonly label: string;
  readonly tasks: Tasks;
  readonly slowWork = new SlowWork();
  private readonly session: Session;
  private readonly writes = pLimit(1);
  private readonly listings = new Map<Collection, Listing<unknown[]>>();

  constructor(
    connection: HypercoreConnection,
    readonly clock: Clock,
  ) {
    this.label = `HyperCore at ${connection.urls[0]}`;
    this.session = new Session(connection, this.label, clock);
    this.tasks = new Tasks({ list: () => this.list("TaskTag"), get: (tag) => this.get("TaskTag", tag) }, clock);
  }

  /** Whose login is in use. */
  get username(): string {
    return this.session.username;
  }

  /** A whole collection, as it was at some moment after this call. */
  list<C extends Collection>(collection: C): Promise<Item<C>[]> {
    return this.listing(collection).fresh();
  }

  /** A whole collection, as this run last saw it. */
  recent<C extends Collection>(collection: C): Promise<Item<C>[]> {
    return this.listing(collection).recent();
  }

  /** One object. Clusters say that there is none with either an empty list or a 404. */
  async get<C extends Collection>(collection: C, id: string): Promise<Item<C> | undefined> {
    const path = `/${collection}/${encodeURIComponent(id)}`;
    const reply = await this.read(path);
    return reply.status === 404 ? undefined : this.itemsIn(reply, collection, path)[0];
  }

  /** Waits its turn, writes, and waits for the task. Resolves with the new object's UUID, if the cluster told it. */
  write(write: Write): Promise<string | undefined> {
    return this.writes(() => this.tryUntilSure(write));
  }

  close(): Promise<void> {
    return this.session.close();
  }

  private listing<C extends Collection>(collection: C): Listing<Item<C>[]> {
    const path = `/${collection}`;
    const ask = async (): Promise<Item<C>[]> => this.itemsIn(await this.read(path), collection, path);
    if (!this.listings.has(collection)) this.listings.set(collection, new Listing(this.clock, ask));
    return this.listings.get(collection) as Listing<Item<C>[]>;
  }

  private async read(path: string): Promise<HttpReply> {
    const send = (): Promise<HttpReply> => this.session.request({ method: "GET", path, timeout: READ_TIMEOUT });
    const reply = await send();
    return reply.status === 500 ? send() : reply;
  }

  private itemsIn<C extends Collection>(reply: HttpReply, collection: C, path: string): Item<C>[] {
    if (reply.status !== 200) throw this.failure(reply, { what: `read ${path}`, role: "Read" });
    const items = parseJson(reply.text);
    if (!Array.isArray(items)) {
      throw new SteadyError("busy", `${this.label} answered a read of ${path} with something that is not a list.`);
    }
    const parsed = z.array(COLLECTIONS[collection]).safeParse(items);
    if (parsed.success) return parsed.data;
    const [fault] = parsed.error.issues.map((issue) => `${issue.path.join(".")}: ${issue.message}`);
    const advice = "Report this to pulumi-steadyvm, with the cluster's version.";
    throw new SteadyError(
      "refused",
      `${this.label} answered a read of ${path} in an unknown form (${fault}). ${advice}`,
    );
  }

  private async tryUntilSure(write: Write): Promise<string | undefined> {
    const wait = { timeout: write.timeout ?? TASK_TIMEOUT, progress: write.progress };
    let tries = 0;
    let unexplained = 0;
    let newestTask: number | undefined;

    return waitUntil({ ...wait, clock: this.clock, what: `a turn to ${write.what}` }, async () => {
      const body = write.compose ? await write.compose() : write.body;
      if (write.compose && body === undefined) return undefined;
      const outcome = await this.send({ ...write, body });
      if (!(outcome instanceof SteadyError)) {
        await this.awaitEffect(write, outcome.taskTag, wait);
        return outcome.createdUUID || undefined;
      }

      const newestBefore = newestTask;
      newestTask = await this.tasks.waitForRunning(wait);
      if (await write.isDone()) return undefined;
      // New tasks since the last try mean that somebody else is writing, and that we clashed with them.
      if (newestBefore === undefined || newestTask === newestBefore) unexplained++;
      if (write.retry === false || ++tries === MAX_TRIES) throw outcome;
      if (unexplained < MAX_UNEXPLAINED) return new NotYet("the last try had no effect");
      if (outcome.kind === "unreachable") throw outcome;
      throw new SteadyError("refused", `${outcome.message} It gives no reason; its own log may.`);
    });
  }

  /** Throws a failure that certainly changed nothing, and returns one that may have changed something. */
  private async send(write: Write): Promise<WriteResult | SteadyError> {
    const { method, path, upload } = write;
    const body = upload ?? (write.body === undefined ? undefined : JSON.stringify(write.body));
    const headers = body ? { "Content-Type": upload ? "application/octet-stream" : "application/json" } : undefined;
    let reply: HttpReply;
    try {
      reply = await this.session.request({ method, path, headers, body, timeout: upload && TASK_TIMEOUT });
    } catch (error) {
      if (error instanceof HttpUnreachable && error.mayHaveBeenApplied) return error;
      throw error;
    }
    // With no task to follow, `isDone` decides.
    if (reply.status === 200) return writeResult.safeParse(parseJson(reply.text)).data ?? {};
    if (reply.status >= 500) return this.failure(reply, write);
    if (reply.status === 404 && method === "DELETE" && (await write.isDone())) return {};
    throw this.failure(reply, write);
  }

  private async awaitEffect(write: Write, tag: string | undefined, wait: TaskWait): Promise<void> {
    const what = `${this.label} to ${write.what}`;
    const task = tag ? await this.tasks.outcome(tag, what, wait) : undefined;
    if (task?.state === "ERROR") {
      throw new SteadyError("refused", `${this.label} could not ${write.what}: ${failureOf(task, write.secrets)}.`);
    }
    if (task || write.acceptanceSuffices || (await write.isDone())) return;

    await this.tasks.waitForRunning(wait);
    await this.tasks.poll(what, { ...wait, timeout: RESULT_TIMEOUT }, async () =>
      (await write.isDone()) ? true : new NotYet("it has no task for that, and shows no result"),
    );
  }

  private failure(reply: HttpReply, { what, role, secrets }: Pick<Write, "what" | "role" | "secrets">): SteadyError {
    if (reply.status === 403) {
      return new SteadyError(
        "denied",
        `${this.label} won't let "${this.username}" ${what}: that takes the role "${role}".`,
      );
    }
    const kind = reply.status >= 500 || reply.status === 429 ? "busy" : "refused";
    return new SteadyError(kind, `${this.label} could not ${what}: ${reasonIn(reply, secrets)}.`);
  }
}
