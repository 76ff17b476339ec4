import { z } from "zod";
import { block, required, withDefault, withType } from "./declare";
import type { PlatformSchema } from "./platform";
import { oneOf } from "./scalars";

export const hypervisorBlock = block(
  "HypervisorArgs",
  "What all hypervisors take. A change to a hypervisor's arguments touches no VM.",
  {
    onUnreachable: withDefault(
      oneOf("fail", "skip"),
      "fail",
      '`"fail"`, the default: preview warns, and this hypervisor\'s resources fail in `up`. `"skip"`: its unchanged resources are passed over with a warning.',
    ),
  },
);

/** What every hypervisor has. Only its own platform reads the rest. */
export type HypervisorSpec = z.output<typeof hypervisorBlock> & { platform: string };

/** The `hypervisor` argument. `noun` is what the resource manages. */
export function hypervisorArgument(platforms: readonly PlatformSchema[], noun?: string): z.ZodType<HypervisorSpec> {
  const choices = platforms.map(({ name, connection }) =>
    z.strictObject({ ...connection.shape, platform: z.literal(name) }),
  );
  const calls = (offered: readonly PlatformSchema[], quote = ""): string =>
    offered
      .map(({ name }) => `${quote}${name}()${quote}`)
      .join(", ")
      .replace(/, ([^,]*)$/, " or $1");
  const union = z.discriminatedUnion("platform", choices as never, `must be what ${calls(platforms)} returns`);
  const offered = platforms.filter(({ noTokens }) => noun !== "token" || !noTokens);
  const doc = `What ${calls(offered, "`")} returned.${noun ? ` A change touches no ${noun}.` : ""}`;
  return required(withType(union, "Hypervisor"), doc);
}
