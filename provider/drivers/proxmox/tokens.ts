import { failedAs } from "../../errors";
import type { Permission } from "../../schema/api-token";
import type { Problem } from "../../schema/problem";
import { shellQuote } from "../../transport/ssh/quote";
import type { ObservedToken, TokenDriver, TokenPlace, TokenSettings } from "../token-contract";
import { type Api, type Params, route } from "./api";
import { unlessDenied } from "./cluster";
import { ignoring, says } from "./failures";
import { ACL, NEW_TOKEN, ROLES, TOKEN, type TokenRow, USER } from "./replies";

const NO_SUCH_TOKEN = /no such (token|user)/;
const MARK = /\s*\[steadyvm:([\w.-]+)\]/;
const ACL_PATH = /^\/((access|mapping|nodes|pool|sdn|storage|vms)(\/|$)|$)/;

function fieldsOf({ comment, expires, privilegeSeparation }: TokenSettings, mark: string): Params {
  return { comment: `${comment ?? ""} [steadyvm:${mark}]`.trim(), expire: expires, privsep: privilegeSeparation };
}

function sameGrant(one: Permission, other: Permission): boolean {
  return one.role === other.role && (one.path ?? "/") === (other.path ?? "/");
}

export class Tokens implements TokenDriver {
  constructor(private readonly api: Api) {}

  async validate(place: TokenPlace, { permissions = [] }: TokenSettings): Promise<Problem[]> {
    const user = await this.userOf(place);
    const problems: Problem[] = [];
    if (!/^[A-Za-z][\w.-]+$/.test(place.name)) {
      problems.push({
        path: "name",
        message: 'must be a letter and then one or more letters, digits, ".", "-" or "_"',
      });
    }
    if (!/^[^\s:/!]+@[\w.-]+$/.test(user))
      problems.push({ path: "user", message: 'must have its realm, as in "name@pve"' });
    else if (await this.isMissing(user)) {
      const command = `pveum user add ${shellQuote(user)}`;
      problems.push({ path: "user", message: `there is no user ${user}. Make it with \`${command}\`` });
    }

    const rows = permissions.length > 0 ? await this.api.get("/access/roles", ROLES) : [];
    const roles = rows.map(({ roleid }) => roleid).sort();
    for (const [index, { role, path = "/" }] of permissions.entries()) {
      const at = `permissions[${index}]`;
      if (!roles.includes(role)) problems.push({ path: `${at}.role`, message: `is none of ${roles.join(", ")}` });
      if (!ACL_PATH.test(path))
        problems.push({ path: `${at}.path`, message: 'must be "/", or like "/vms" or "/pool/name"' });
    }
    return problems;
  }

  async observe(declared: TokenPlace): Promise<ObservedToken | undefined> {
    const place = { user: await this.userOf(declared), name: declared.name };
    const row = await this.read(place).catch(ignoring(NO_SUCH_TOKEN));
    if (!row) return undefined;
    const id = `${place.user}!${place.name}`;
    const acl = await this.api.get("/access/acl", ACL);
    const granted = acl.filter(({ ugid }) => ugid === id);
    return {
      id,
      place,
      mark: MARK.exec(row.comment ?? "")?.[1],
      comment: (row.comment ?? "").replace(MARK, "").trim(),
      expires: row.expire ?? 0,
      privilegeSeparation: (row.privsep ?? 1) === 1,
      permissions: granted.map(({ path, roleid, propagate }) => ({
        path,
        role: roleid,
        propagate: propagate !== 0,
      })),
    };
  }

  async create(place: TokenPlace, settings: TokenSettings, mark: string): Promise<{ secret: string; token: string }> {
    const { "full-tokenid": id, value } = await this.api.call(
      "POST",
      await this.pathOf(place),
      NEW_TOKEN,
      fieldsOf(settings, mark),
    );
    for (const permission of settings.permissions ?? []) await this.grant(id, permission);
    return { secret: value, token: `${id}=${value}` };
  }

  async update(token: ObservedToken, settings: TokenSettings, mark: string): Promise<void> {
    const { id, place, comment, permissions: held = [] } = token;
    const { permissions: wanted = held } = settings;
    const isHeld = (one: Permission): boolean =>
      held.some((each) => sameGrant(one, each) && each.propagate === (one.propagate ?? true));
    for (const permission of wanted.filter((one) => !isHeld(one))) await this.grant(id, permission);
    await this.api.write("PUT", await this.pathOf(place), fieldsOf({ comment, ...settings }, mark));
    for (const permission of held.filter((each) => !wanted.some((one) => sameGrant(one, each)))) {
      await this.grant(id, permission, { delete: true });
    }
  }

  async revoke({ place }: ObservedToken): Promise<void> {
    await this.api.write("DELETE", await this.pathOf(place)).catch(ignoring(NO_SUCH_TOKEN));
  }

  private async grant(
    id: string,
    { path = "/", role, propagate = true }: Permission,
    more: Params = {},
  ): Promise<void> {
    await this.api.write("PUT", "/access/acl", { path, roles: role, tokens: id, propagate, ...more });
  }

  /** Only a login that may change a token may read it directly. An auditor finds it in its user's entry. */
  private async read(place: Required<TokenPlace>): Promise<TokenRow | undefined> {
    try {
      return await this.api.get(await this.pathOf(place), TOKEN);
    } catch (error) {
      if (!failedAs(error, "denied")) throw error;
      return (await this.entryOf(place.user)).tokens?.[place.name];
    }
  }

  private entryOf(user: string): Promise<{ tokens?: Record<string, TokenRow> }> {
    return this.api.get(route`/access/users/${user}`, USER);
  }

  private isMissing(user: string): Promise<boolean | undefined> {
    return this.entryOf(user).then(
      () => false,
      (error: unknown) => says(error, NO_SUCH_TOKEN) || unlessDenied(error),
    );
  }

  private async userOf({ user }: TokenPlace): Promise<string> {
    return user ?? (await this.api.caller()).replace(/!.*/, "");
  }

  private async pathOf(place: TokenPlace): Promise<string> {
    return route`/access/users/${await this.userOf(place)}/token/${place.name}`;
  }
}
