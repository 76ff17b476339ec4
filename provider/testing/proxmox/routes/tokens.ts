import { randomUUID } from "node:crypto";
import type { Token } from "../access";
import { forbidden } from "../errors";
import type { Call, Route } from "../router";
import { FLAG, integer, splitList, TEXT } from "../schema";

const TOKENS = "/access/users/{userid}/token";
const FIELDS = { comment: TEXT, expire: integer(0), privsep: FLAG };

/** A user's ticket may manage that user's tokens. The user's own token may not. */
function allow({ caller, params }: Call): void {
  if (caller.id !== params.userid && !caller.may("/access/groups", "User.Modify")) forbidden();
}

const fullId = ({ params }: Call): string => `${params.userid}!${params.tokenid}`;
const info = ({ secret: _secret, ...fields }: Token): Omit<Token, "secret"> => fields;

/** Replies repeat form input as it came, so `privsep` may be the string "0". */
function echo({ raw }: Call): Record<string, unknown> {
  return Object.fromEntries(Object.entries(raw).filter(([key, value]) => key in FIELDS && value !== ""));
}

function assign({ params: { comment, expire, privsep } }: Call, token: Token): void {
  if (comment) token.comment = comment;
  if (expire) token.expire = Number(expire);
  if (privsep) token.privsep = Number(privsep);
}

export const tokenRoutes: Route[] = [
  {
    on: `GET ${TOKENS}`,
    allow,
    handle: ({ cluster, params: { userid = "" } }) =>
      [...cluster.access.user(userid).tokens].map(([tokenid, token]) => ({ tokenid, ...info(token) })),
  },
  { on: `GET ${TOKENS}/{tokenid}`, allow, handle: (call) => info(call.cluster.access.token(fullId(call))) },
  { on: `DELETE ${TOKENS}/{tokenid}`, allow, handle: (call) => call.cluster.access.removeToken(fullId(call)) },
  {
    on: `POST ${TOKENS}/{tokenid}`,
    params: FIELDS,
    allow,
    handle(call) {
      const token = call.cluster.access.addToken(fullId(call));
      assign(call, token);
      return { "full-tokenid": fullId(call), value: token.secret, info: { privsep: 1, ...echo(call) } };
    },
  },
  {
    on: `PUT ${TOKENS}/{tokenid}`,
    params: { ...FIELDS, delete: { list: true, since9: true }, regenerate: { ...FLAG, since9: true } },
    allow,
    handle(call) {
      const { cluster, params } = call;
      const token = cluster.access.token(fullId(call));
      assign(call, token);
      const clearing = params.comment === "" || splitList(params.delete).includes("comment");
      if (clearing && cluster.version === "9.2") delete token.comment;
      if (params.regenerate !== "1") return { ...info(token), ...echo(call) };
      token.secret = randomUUID();
      return { ...info(token), ...echo(call), "full-tokenid": fullId(call), value: token.secret };
    },
  },
];
