/** A failure as Proxmox reports it: in a reply, or as the exit status of a task. */
export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly errors?: Record<string, string>,
  ) {
    super(message);
  }

  get exitStatus(): string {
    if (this.status === 500) return this.message.replaceAll("\n", " ");
    const details = Object.entries(this.errors ?? {}).map(([key, text]) => ` ${key}: ${text}`);
    return `${this.status} ${this.message}${details.join("")}`.replaceAll("\n", " ");
  }
}

export function fail(message: string): never {
  throw new ApiError(500, message);
}

export function badParameters(errors: Record<string, string>): never {
  throw new ApiError(400, "Parameter verification failed.", errors);
}

export function forbidden(detail?: string): never {
  throw new ApiError(403, `Permission check failed${detail ? ` (${detail})` : ""}`);
}

/** Fails again with Proxmox's prefix for the operation. A bug in the simulator passes through unchanged. */
export function failWithin(prefix: string, error: unknown): never {
  if (error instanceof ApiError) fail(prefix + error.exitStatus);
  throw error;
}
