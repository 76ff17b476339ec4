import { setTimeout as sleep } from "node:timers/promises";

/** Repeats `attempt` until it stops throwing, and passes on its last error at the deadline. */
export async function eventually<T>(attempt: () => T | Promise<T>, timeoutMs = 180_000): Promise<T> {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(300);
    }
  }
}
