import type { KindName } from "../schema/hidden";
import { imageKind } from "./image";
import { powerKind } from "./power";
import { type Provider, providerFor } from "./provider";
import type { Session } from "./session";
import { tokenKind } from "./token";
import { vmKind } from "./vm";

export function providersFor(session: () => Session): Record<KindName, Provider> {
  return {
    clonedVm: providerFor(vmKind, session),
    diskImport: providerFor(imageKind, session),
    powerState: providerFor(powerKind, session),
    apiToken: providerFor(tokenKind, session),
  };
}
