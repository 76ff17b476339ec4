import { normalPath, type User } from "../access";
import { ApiError, badParameters, fail, failWithin, forbidden } from "../errors";
import { holderOf, isActive } from "../login";
import { needs, type Call, type Route } from "../router";
import { FLAG, integer, LIST, required, splitList, TEXT } from "../schema";
import type { Row } from "../status";

const USER = { comment: TEXT, enable: FLAG, expire: integer(0) };
const USUAL_PATHS = ["/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"];
/** Who may allocate under a path may also hand out what they hold there. */
const DELEGATES: Record<string, string> = { vms: "VM.Allocate", storage: "Datastore.Allocate", pool: "Pool.Allocate" };
const editRoles = needs("/access", "Sys.Modify");

function editUsers({ caller }: Call): void {
  if (!caller.may("/access/groups", "User.Modify")) forbidden();
}

function logIn({ cluster, params: { username = "", password = "", realm } }: Call): Row {
  const userid = realm && !username.includes("@") ? `${username}@${realm}` : username;
  const known =
    cluster.access.users.get(userid)?.password === password || holderOf(cluster, "tickets", password) === userid;
  if (!known || !isActive(cluster, userid)) throw new ApiError(401, "authentication failure");
  const clustername = cluster.nodes.size > 1 ? cluster.name : undefined;
  return { username: userid, ...cluster.access.issueTicket(userid, cluster.now()), cap: {}, clustername };
}

function permissions({ cluster: { access, vms }, caller, params: { path, userid = caller.id } }: Call): Row {
  if (userid !== caller.id && !userid.startsWith(`${caller.id}!`)) caller.need("/access", "Sys.Audit");
  const at = (where: string): [string, Row] => [
    where,
    Object.fromEntries(access.privileges(userid, normalPath(where))),
  ];
  if (path) return Object.fromEntries([at(path)]);
  const pooled = [...vms.values()].filter((vm) => vm.pool).map(({ vmid }) => `/vms/${vmid}`);
  const everywhere = [...USUAL_PATHS, ...access.entries().map((entry) => entry.path), ...pooled].map(at);
  return Object.fromEntries(everywhere.filter(([, held]) => Object.keys(held).length > 0));
}

function aclPrivileges(path: string): string[] {
  const [, kind = "", name] = path.split("/");
  const delegate = name && DELEGATES[kind];
  return delegate ? ["Permissions.Modify", delegate] : ["Permissions.Modify"];
}

function updateAcl({ cluster: { access }, caller, params }: Call): void {
  const path = access.checkPath(params.path ?? "");
  const [users, tokens, roles] = [splitList(params.users), splitList(params.tokens), splitList(params.roles)];
  if (users.length + tokens.length === 0) {
    const problem = "either 'users', 'groups' or 'tokens' is required.";
    badParameters({ users: problem, groups: problem, tokens: problem });
  }
  try {
    for (const role of roles) {
      const privileges = access.roles.get(role) ?? fail(`role '${role}' does not exist`);
      if (caller.may(path, "Permissions.Modify") || privileges.every((privilege) => caller.may(path, privilege)))
        continue;
      badParameters({ role: `Cannot add role '${role}' - requires 'Permissions.Modify' or superset of privileges.` });
    }
    for (const user of users) if (!access.users.has(user)) fail(`user '${user}' does not exist`);
    for (const token of tokens) access.token(token);
  } catch (error) {
    failWithin("ACL update failed: ", error);
  }
  const propagate = Number(params.propagate ?? 1);
  for (const ugid of [...users, ...tokens]) {
    for (const roleid of roles) access[params.delete === "1" ? "revoke" : "grant"]({ path, ugid, roleid, propagate });
  }
}

function userFields({ params: { comment, enable, expire } }: Call): Partial<User> {
  return {
    ...(comment && { comment }),
    ...(enable && { enable: Number(enable) }),
    ...(expire && { expire: Number(expire) }),
  };
}

const describeUser = ({ enable, expire, comment }: User): Row => ({ enable, expire, comment, email: "" });
const tokensOf = ({ tokens }: User): [string, Row][] =>
  [...tokens].map(([name, { secret: _secret, ...info }]) => [name, info]);
const readsUser = ({ caller }: Call, userid?: string): boolean =>
  caller.id === userid || caller.may("/access/groups", "User.Modify", "Sys.Audit");

function customRole({ cluster: { access }, params: { roleid = "" } }: Call): string[] {
  if (access.builtIn.has(roleid)) fail(`auto-generated role '${roleid}' cannot be changed`);
  return access.roles.get(roleid) ?? fail(`role '${roleid}' does not exist`);
}

export const accessRoutes: Route[] = [
  {
    on: "POST /access/ticket",
    params: { username: required(), password: required(), realm: TEXT, otp: TEXT, "new-format": FLAG },
    handle: logIn,
  },
  { on: "GET /access/permissions", params: { path: TEXT, userid: TEXT }, handle: permissions },
  {
    on: "GET /access/acl",
    handle: ({ cluster, caller }) =>
      cluster.access
        .entries()
        .filter(({ path }) => caller.may("/access", "Sys.Audit") || caller.may(path, ...aclPrivileges(path)))
        .map((entry) => ({ ...entry, type: entry.ugid.includes("!") ? "token" : "user" })),
  },
  {
    on: "PUT /access/acl",
    params: { path: required(), roles: required(LIST), users: LIST, tokens: LIST, propagate: FLAG, delete: FLAG },
    allow: ({ caller, params: { path = "" } }) => caller.need(normalPath(path), ...aclPrivileges(normalPath(path))),
    handle: updateAcl,
  },
  {
    on: "GET /access/roles",
    handle: ({ cluster: { access } }) =>
      [...access.roles].map(([roleid, privileges]) => ({
        roleid,
        privs: privileges.join(","),
        special: Number(access.builtIn.has(roleid)),
      })),
  },
  {
    on: "GET /access/roles/{roleid}",
    handle: ({ cluster, params: { roleid = "" } }) =>
      Object.fromEntries(
        (cluster.access.roles.get(roleid) ?? fail(`role '${roleid}' does not exist`)).map((name) => [name, 1]),
      ),
  },
  {
    on: "POST /access/roles",
    params: { roleid: required({ pattern: /^[-\w.]+$/ }), privs: LIST },
    allow: editRoles,
    handle({ cluster: { access }, params: { roleid = "", privs } }) {
      if (/^PVE/i.test(roleid))
        badParameters({ roleid: "cannot use role ID starting with the (case-insensitive) 'PVE' namespace" });
      if (access.roles.has(roleid)) fail(`create role failed: role '${roleid}' already exists`);
      access.setRole(roleid, splitList(privs));
    },
  },
  {
    on: "PUT /access/roles/{roleid}",
    params: { privs: LIST, append: FLAG },
    allow: editRoles,
    handle(call) {
      const { roleid = "", privs, append } = call.params;
      const old = customRole(call);
      call.cluster.access.setRole(roleid, [...(append === "1" ? old : []), ...splitList(privs)]);
    },
  },
  {
    on: "DELETE /access/roles/{roleid}",
    allow: editRoles,
    handle(call) {
      const {
        cluster: { access },
        params: { roleid = "" },
      } = call;
      customRole(call);
      access.roles.delete(roleid);
      for (const entry of access.entries()) if (entry.roleid === roleid) access.revoke(entry);
    },
  },
  {
    on: "GET /access/users",
    params: { full: FLAG },
    handle: (call) =>
      [...call.cluster.access.users]
        .filter(([userid]) => readsUser(call, userid))
        .map(([userid, user]) => ({
          userid,
          "realm-type": userid.split("@").at(-1),
          ...describeUser(user),
          ...(call.params.full === "1" && {
            groups: "",
            tokens: tokensOf(user).map(([tokenid, info]) => ({ tokenid, ...info })),
          }),
        })),
  },
  {
    on: "GET /access/users/{userid}",
    allow(call) {
      if (!readsUser(call, call.params.userid)) forbidden();
    },
    handle({ cluster, params: { userid = "" } }) {
      const user = cluster.access.user(userid);
      const tokens = tokensOf(user);
      return { ...describeUser(user), groups: [], tokens: tokens.length > 0 ? Object.fromEntries(tokens) : null };
    },
  },
  {
    on: "POST /access/users",
    params: { userid: required({ pattern: /^[^\s:/]+@[A-Za-z][-\w.]+$/ }), password: TEXT, ...USER },
    allow: editUsers,
    handle: (call) =>
      call.cluster.access.addUser(call.params.userid ?? "", { password: call.params.password, ...userFields(call) }),
  },
  {
    on: "PUT /access/users/{userid}",
    params: USER,
    allow: editUsers,
    handle: (call) => void Object.assign(call.cluster.access.user(call.params.userid ?? ""), userFields(call)),
  },
  {
    on: "DELETE /access/users/{userid}",
    allow: editUsers,
    handle: ({ cluster, params: { userid = "" } }) => cluster.access.removeUser(userid),
  },
];
