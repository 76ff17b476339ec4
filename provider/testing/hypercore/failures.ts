/** Ends a request. An object is sent as JSON, a string as it is. */
export class HttpFailure extends Error {
  constructor(
    readonly status: number,
    readonly body: string | { error: string },
    readonly contentType = "text/plain",
  ) {
    super(typeof body === "string" ? body : body.error);
  }
}

/** A write that the cluster won't carry out. Each `%@` in the text stands for the next parameter. */
export class Refusal extends Error {
  constructor(
    readonly text: string,
    readonly parameters: string[] = [],
  ) {
    const rest = [...parameters];
    super(text.replaceAll("%@", () => rest.shift() ?? ""));
  }
}

export function failure(status: number, error: string): HttpFailure {
  return new HttpFailure(status, { error });
}

/** The one answer to many unrelated causes. */
export function internalError(): HttpFailure {
  return failure(500, "An internal error occurred");
}

export function schemaViolation(lines: string[]): HttpFailure {
  const indented = ["Request has one or more errors", ...lines].map((line, depth) => "  ".repeat(depth) + line);
  return new HttpFailure(400, indented.join("\n"));
}

export function badGateway(): HttpFailure {
  const title = "502 Bad Gateway";
  const page = ["<html>", `<head><title>${title}</title></head>`, `<body><h1>${title}</h1></body>`, "</html>", ""];
  return new HttpFailure(502, page.join("\r\n"), "text/html");
}

/** The subject of a write, which has to exist. */
export function required<T>(found: T | undefined): T {
  if (found === undefined) throw internalError();
  return found;
}
