import { networkKind, poolKind } from "../operations/host-resource";
import { imageKind } from "../operations/image";
import { powerKind } from "../operations/power";
import type { Session } from "../operations/session";
import { tokenKind } from "../operations/token";
import { vmKind } from "../operations/vm";
import type { KindName } from "../record/loader";
import { type Provider, providerFor } from "./provider";

export function providersFor(session: () => Session): Record<KindName, Provider> {
  return {
    clonedVm: providerFor(vmKind, session),
    diskImport: providerFor(imageKind, session),
    powerState: providerFor(powerKind, session),
    network: providerFor(networkKind, session),
    pool: providerFor(poolKind, session),
    apiToken: providerFor(tokenKind, session),
  };
}
