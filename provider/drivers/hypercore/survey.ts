import type { Survey } from "../contract";
import { FIRST_WITH_UPLOADS } from "./images";
import type { Site } from "./site";
import type { RoleName } from "./wire";

/** The login's roles, or nothing if the cluster doesn't list it, as with a user of an identity provider. */
export async function rolesOf({ api }: Site): Promise<string[] | undefined> {
  const [users, roles] = await Promise.all([api.list("User"), api.list("Role")]);
  const held = users.find(({ username }) => username === api.username)?.roleUUIDs;
  return held && roles.filter(({ uuid }) => held.includes(uuid)).map(({ name }) => name);
}

export async function survey(site: Site): Promise<Survey> {
  const { icosVersion } = await site.cluster();
  const [held, { nodes, schedules }, domains] = await Promise.all([rolesOf(site), site.names(), site.all()]);
  const missing = (...needed: RoleName[]): string[] | undefined => {
    const lacking = needed.filter((role) => !held?.includes(role) && !held?.includes("Admin"));
    const listed = `${lacking.length > 1 ? "roles" : "role"} ${lacking.map((role) => `"${role}"`).join(", ")}`;
    return held && (lacking.length > 0 ? [`lacks the ${listed}. An administrator can edit the user's roles`] : []);
  };
  const tooOld = !(await site.isAtLeast(FIRST_WITH_UPLOADS));
  // Any VM can be cloned. Those that are off are the ones that people keep for it.
  const stopped = domains.filter(({ state, sourceVirDomainUUID }) => state === "SHUTOFF" && !sourceVirDomainUUID);
  return {
    version: `HyperCore ${icosVersion}`,
    versionProblem: tooOld ? `before ${FIRST_WITH_UPLOADS}, no image can be uploaded. Update the cluster` : undefined,
    lacks: {
      ClonedVm: missing("VM Create/Edit", "VM Power Controls", "VM Delete", "Backup"),
      DiskImport: missing("VM Create/Edit", "VM Delete"),
      PowerState: missing("VM Power Controls"),
      ApiToken: missing("Admin"),
    },
    offers: {
      nodes: nodes.map(({ lanIP }) => lanIP),
      schedules: schedules.map(({ name }) => name),
      templates: stopped.map(({ name }) => name).sort(),
    },
  };
}
