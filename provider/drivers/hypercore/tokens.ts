import { randomBytes } from "node:crypto";
import { SteadyError } from "../../errors";
import type { Permission } from "../../schema/api-token";
import type { Problem } from "../../schema/problem";
import type { ObservedToken, TokenDriver, TokenPlace, TokenSettings } from "../token-contract";
import type { HypercoreApi } from "./api";
import { lacking } from "./site";
import type { Named, User } from "./wire";

const OWNER_TAG = / ?\[steadyvm:([\w.-]+)\]$/;

/** HyperCore has no tokens. The nearest thing is a user of its own, whose full name holds the comment and the mark. */
export class Tokens implements TokenDriver {
  constructor(private readonly api: HypercoreApi) {}

  async validate({ user, name }: TokenPlace, settings: TokenSettings): Promise<Problem[]> {
    const { expires, privilegeSeparation, permissions = [] } = settings;
    const roles = await this.roles();
    const meaningless = (path: string, given: unknown, because: string): Problem[] =>
      given === undefined ? [] : [{ path, message: `has no meaning on HyperCore, where ${because}. Leave it out` }];
    const unknownRole = `is not one of the cluster's roles: ${roles.map((role) => `"${role.name}"`).join(", ")}`;
    return [
      ...meaningless("user", user, "a token is a user of its own"),
      ...meaningless("expires", expires, "users don't expire"),
      ...meaningless("privilegeSeparation", privilegeSeparation, "a token has only its own roles"),
      ...(name.includes(":") ? [{ path: "name", message: 'must not hold ":", since it becomes a user name' }] : []),
      ...permissions.flatMap(({ path, propagate, role }, index) => [
        ...meaningless(`permissions[${index}].path`, path, "a role holds for the whole cluster"),
        ...meaningless(`permissions[${index}].propagate`, propagate, "a role holds for the whole cluster"),
        ...(roleCalled(role, roles) ? [] : [{ path: `permissions[${index}].role`, message: unknownRole }]),
      ]),
    ];
  }

  async observe({ name }: TokenPlace): Promise<ObservedToken | undefined> {
    const [user, roles] = await Promise.all([this.user(name), this.roles()]);
    if (!user) return undefined;
    const { fullName = "", roleUUIDs = [] } = user;
    return {
      id: name,
      place: { name },
      mark: OWNER_TAG.exec(fullName)?.[1],
      comment: fullName.replace(OWNER_TAG, ""),
      permissions: roleUUIDs.map((uuid) => ({ role: roles.find((role) => role.uuid === uuid)?.name ?? uuid })),
    };
  }

  async create(place: TokenPlace, settings: TokenSettings, mark: string): Promise<{ secret: string; token: string }> {
    const { name: username } = place;
    // The fixed start gives it every class of character that a password rule might ask for.
    const password = `Sv1-${randomBytes(24).toString("base64url")}`;
    const roleUUIDs = await this.roleUuids(settings.permissions ?? []);
    await this.api.write({
      what: `create the user "${username}"`,
      role: "Admin",
      method: "POST",
      path: "/User",
      body: { username, password, fullName: fullNameFor(settings.comment, mark), roleUUIDs, sessionLimit: 0 },
      isDone: async () => (await this.observe(place))?.mark === mark,
      secrets: [password],
    });
    return { secret: password, token: `${username}:${password}` };
  }

  async update(
    token: ObservedToken,
    { comment = token.comment, permissions }: TokenSettings,
    mark: string,
  ): Promise<void> {
    const user = await this.user(token.id);
    if (!user) throw new SteadyError("refused", `The user "${token.id}" is gone. Run \`pulumi up\` again.`);
    const body = {
      fullName: fullNameFor(comment, mark),
      roleUUIDs: permissions && (await this.roleUuids(permissions)),
    };
    const isDone = async (): Promise<boolean> => {
      const current = await this.user(token.id);
      return current !== undefined && !lacking({ ...current, roleUUIDs: current.roleUUIDs?.toSorted() }, body);
    };
    const what = `change the user "${token.id}"`;
    await this.api.write({ what, role: "Admin", method: "PATCH", path: `/User/${user.uuid}`, body, isDone });
  }

  async revoke({ id }: ObservedToken): Promise<void> {
    const user = await this.user(id);
    if (!user) return;
    const isDone = async (): Promise<boolean> => !(await this.api.get("User", user.uuid));
    const what = `delete the user "${id}"`;
    await this.api.write({ what, role: "Admin", method: "DELETE", path: `/User/${user.uuid}`, isDone });
  }

  private async user(name: string): Promise<User | undefined> {
    return (await this.api.list("User")).find(({ username }) => username === name);
  }

  private roles(): Promise<Named[]> {
    return this.api.list("Role");
  }

  private async roleUuids(permissions: Permission[]): Promise<string[]> {
    const roles = await this.roles();
    return [...new Set(permissions.map(({ role }) => roleCalled(role, roles)?.uuid ?? role))].sort();
  }
}

function roleCalled(name: string, roles: Named[]): Named | undefined {
  return roles.find((role) => role.name.toLowerCase() === name.toLowerCase());
}

function fullNameFor(comment: string | undefined, mark: string): string {
  return [comment, `[steadyvm:${mark}]`].filter(Boolean).join(" ");
}
