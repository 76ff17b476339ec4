import type { IncomingMessage } from "node:http";
import type { LoggedRequest, Reply } from "../exchange";
import type { Platform, TaskFault } from "../server";
import type { Accounts } from "./accounts";
import { parseBody } from "./bodies";
import type { Cluster } from "./cluster";
import { badGateway, failure, HttpFailure, internalError, Refusal, schemaViolation } from "./failures";
import { type Query, receiveBody, type Received } from "./receive";
import { type Route, routes } from "./routes";
import type { Result } from "./tasks";

const IMAGE_HEADER_SIZE = 32;

/** The REST API, version 1. In the request log, `params` holds the query, and the body under `body`. */
export class Api implements Platform {
  constructor(
    private readonly cluster: Cluster,
    private readonly accounts: Accounts,
  ) {}

  async receive(request: LoggedRequest, body: IncomingMessage): Promise<(taskFault?: TaskFault) => Reply> {
    const query = { ...request.params } as Query;
    const isUpload = request.method === "PUT";
    const data = await receiveBody(body, isUpload ? IMAGE_HEADER_SIZE : Infinity);
    if (isUpload) request.params.body = { size: data.size, digest: data.digest };
    else if (data.size > 0) request.params.body = jsonOrText(data.head.toString());

    if (data.error) {
      // A broken upload leaves its record behind.
      if (isUpload) this.answer(request, query, data);
      throw data.error;
    }
    return (taskFault) => this.answer(request, query, data, taskFault);
  }

  refusal(status: number, message: string): Reply {
    return toReply(status === 502 ? badGateway() : failure(status, message));
  }

  expireLogins(): void {
    this.accounts.endSessions(() => true);
  }

  private answer(request: LoggedRequest, query: Query, data: Received, taskFault?: TaskFault): Reply {
    const { timeline, tasks } = this.cluster;
    timeline.catchUp();
    tasks.fault = taskFault;
    try {
      const result = this.dispatch(request, query, data);
      // The log keeps the reply, so it must not share arrays with the cluster's state.
      return typeof result === "string"
        ? { status: 200, text: result }
        : { status: 200, body: jsonOrText(JSON.stringify(result)) };
    } catch (error) {
      if (error instanceof HttpFailure) return toReply(error);
      throw error;
    } finally {
      tasks.fault = undefined;
    }
  }

  private dispatch({ method, path, headers }: LoggedRequest, query: Query, data: Received): object | string {
    const { cluster, accounts } = this;
    const { route, id } = findRoute(method, path);
    if (route.needs !== "nothing") {
      const user = accounts.authenticate(headers);
      if (route.needs !== "a login") accounts.authorize(user, route.needs);
    }
    if (method === "PUT" && !headers["content-length"])
      throw schemaViolation(["In headers", "Missing: content-length"]);
    if (method === "GET" && Object.keys(query).length > 0) throw schemaViolation(["In query", "Unexpected parameter"]);

    const tolerate = { readOnlyFields: cluster.behaviour.toleratesReadOnlyFields, labels: cluster.isAtLeast("9.7") };
    const text = (): string => {
      if (headers["content-type"]?.startsWith("application/json")) return data.head.toString();
      throw schemaViolation(["In body", "Content-Type must be application/json"]);
    };
    try {
      return route.handle({
        cluster,
        accounts,
        id,
        query,
        headers,
        data,
        json: (schema) => parseBody(schema, text(), tolerate),
      });
    } catch (error) {
      if (error instanceof Refusal) return this.refuse(error, id);
      throw error;
    }
  }

  private refuse(refusal: Refusal, id: string): Result {
    const { behaviour, tasks } = this.cluster;
    if (behaviour.refusal === "500") throw internalError();
    if (behaviour.refusal === "400") throw failure(400, refusal.message);
    return tasks.run({
      description: ["Apply change"],
      objects: id ? [id] : [],
      finish: () => {
        throw refusal;
      },
    });
  }
}

function findRoute(method: string, path: string): { route: Route; id: string } {
  const [, resource = "", id = "", rest = ""] = /^\/rest\/v1(\/\w+)(?:\/([^/]+))?(\/\w+)?\/?$/.exec(path) ?? [];
  const named = routes.get(`${method} ${resource}${id && `/${id}`}${rest}`);
  if (named && id !== "*") return { route: named, id: "" };
  // A POST to an object is another way to write its PATCH.
  const route = routes.get(`${method === "POST" && !rest ? "PATCH" : method} ${resource}/*${rest}`);
  if (!route || !id) throw new HttpFailure(404, "Path not found");
  return { route, id };
}

function toReply({ status, body, contentType }: HttpFailure): Reply {
  return typeof body === "string" ? { status, text: body, headers: { "content-type": contentType } } : { status, body };
}

function jsonOrText(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
