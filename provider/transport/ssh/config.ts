import { homedir, hostname, userInfo } from "node:os";
import { type Clock, SECOND } from "../../time";
import { SshSetupError } from "./errors";
import { runOpenSsh } from "./openssh";
import type { Hop, SshTarget } from "./target";

const MAX_HOPS = 8;
const CONNECT_TIMEOUT = 20 * SECOND;
const DEFAULT_KEYS = ["~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"];
/** Neither an option nor anything that a shell would interpret. */
const PLAIN_WORD = /^(?!-)[\p{L}\p{N}_.:@%+/-]+$/u;
/** ssh prints lists of files unquoted, so only a space before the start of a path, Unix or Windows, separates two. */
const BETWEEN_PATHS = / (?=[/~]|[A-Za-z]:[\\/]|\\\\|__PROGRAMDATA__)/;
const JUMP_HOST = /^(?:ssh:\/\/)?(?:(?<user>.+)@)?(?<host>\[.+\]|[^:]+)(?::(?<port>\d+))?$/;

/** The output of `ssh -G`: lower-case keywords, some of them repeated. */
type Settings = Map<string, string[]>;

/** The logins that lead to `target`, first hop first and the target last. */
export async function resolveRoute(target: SshTarget, clock: Clock): Promise<[Hop, ...Hop[]]> {
  const route: Hop[] = [];
  let next = target;
  while (route.length < MAX_HOPS) {
    const current = { ...next, host: checkedHost(next.host) };
    const settings = await readSettings(current, clock);
    const jumps = current.jump?.length ? current.jump : parseJumps(single(settings, "proxyjump"));
    const last = jumps.at(-1);
    const hop = toHop(current, settings, last === undefined);
    if (!last) return [hop, ...route];
    route.unshift(hop);

    // As in ssh, only the first hop of a list may bring a proxy of its own.
    next = {
      ...last,
      jump: jumps.length > 1 ? jumps.slice(0, -1) : last.jump,
      configFile: last.configFile ?? current.configFile,
      knownHostsFile: last.knownHostsFile ?? current.knownHostsFile,
    };
  }
  throw new SshSetupError(
    "unreachable",
    `The way to ${target.host} has more than ${MAX_HOPS} SSH hops. Look for a ProxyJump that applies to its own jump host.`,
  );
}

function checkedHost(text: string): string {
  const host = text.trim().replace(/^\[(.*)\]$/, "$1");
  if (PLAIN_WORD.test(host)) return host;
  throw new SshSetupError(
    "unreachable",
    `${JSON.stringify(text)} is not a host name. Give a name, address or ssh alias.`,
  );
}

async function readSettings({ host, user, port, configFile }: SshTarget, clock: Clock): Promise<Settings> {
  const options = Object.entries({ "-F": configFile, "-l": user, "-p": port }).flatMap(([flag, value]) =>
    value === undefined ? [] : [flag, String(value)],
  );
  const output = await runOpenSsh("ssh", ["-G", "-T", ...options, "--", host], clock);
  if (output && !output.ok) {
    throw new SshSetupError(
      "unreachable",
      `\`ssh -G ${host}\` failed, so check your ssh config: ${output.stderr.trim()}`,
    );
  }
  const settings: Settings = new Map();
  for (const [, keyword = "", value = ""] of (output?.stdout ?? "").matchAll(/^(\S+) (.*)$/gm)) {
    settings.set(keyword, [...(settings.get(keyword) ?? []), value]);
  }
  return settings;
}

function single(settings: Settings, keyword: string): string | undefined {
  return settings.get(keyword)?.[0];
}

function parseJumps(list: string | undefined): SshTarget[] {
  if (list === undefined || list === "none") return [];
  return list.split(",").map((entry) => {
    const { user, host = entry, port } = JUMP_HOST.exec(entry)?.groups ?? {};
    return { host, user, port: port === undefined ? undefined : Number(port) };
  });
}

function toHop(target: SshTarget, settings: Settings, first: boolean): Hop {
  const get = (keyword: string): string | undefined => single(settings, keyword);
  const hostName = get("hostname") ?? target.host;
  const port = target.port ?? Number(get("port") ?? 22);
  const user = target.user ?? get("user") ?? userInfo().username;
  const hostKeyAlias = get("hostkeyalias");
  const tokens = { h: hostName, p: String(port), r: user, n: target.host, k: hostKeyAlias ?? target.host };
  const path = (text: string): string => expandPath(text, tokens);
  const paths = (keyword: string): string[] =>
    (get(keyword)?.split(BETWEEN_PATHS) ?? []).filter((file) => file !== "none").map(path);
  const proxyCommand = first ? get("proxycommand") : undefined;
  const checking = get("stricthostkeychecking");

  return {
    target,
    label: `${user}@${target.host}${hostName === target.host && port === 22 ? "" : ` (${hostName} port ${port})`}`,
    hostName,
    port,
    user,
    identityFiles: (settings.get("identityfile") ?? DEFAULT_KEYS).filter((file) => file !== "none").map(path),
    identitiesOnly: get("identitiesonly") === "yes",
    agent: target.agent === false ? undefined : (target.agent ?? agentSocket(get("identityagent"), path)),
    proxyCommand: proxyCommand && expandCommand(proxyCommand, tokens),
    connectTimeout: Number(get("connecttimeout")) * SECOND || CONNECT_TIMEOUT,
    hostKeyAlias,
    userKnownHosts: target.knownHostsFile ? [target.knownHostsFile] : paths("userknownhostsfile"),
    globalKnownHosts: target.knownHostsFile ? [] : paths("globalknownhostsfile"),
    hashKnownHosts: get("hashknownhosts") === "yes",
    hostKeyChecking: checking === "false" ? "off" : checking === "accept-new" ? "accept-new" : "strict",
  };
}

function agentSocket(setting: string | undefined, path: (text: string) => string): string | undefined {
  if (setting === "none") return undefined;
  if (setting === undefined || setting === "SSH_AUTH_SOCK") return process.env.SSH_AUTH_SOCK;
  return /^\$\w+$/.test(setting) ? process.env[setting.slice(1)] : path(setting);
}

function expandPath(text: string, tokens: Record<string, string>): string {
  const local: Record<string, () => string> = {
    "%": () => "%",
    d: homedir,
    i: () => String(userInfo().uid),
    u: () => userInfo().username,
    l: hostname,
    L: () => hostname().replace(/\..*/, ""),
  };
  // OpenSSH for Windows prints this word in place of the folder that holds its system-wide files.
  const path = text.replace(/^__PROGRAMDATA__/, "${ProgramData}");
  return path.replace(/^~(?=[\\/])|%(.)|\$\{(\w+)\}/g, (whole, token?: string, variable?: string) => {
    if (token) return tokens[token] ?? local[token]?.() ?? whole;
    return variable ? (process.env[variable] ?? whole) : homedir();
  });
}

function expandCommand(command: string, tokens: Record<string, string>): string {
  return command.replace(/%(.)/g, (whole, token: string) => {
    const value = token === "%" ? "%" : (tokens[token] ?? whole);
    if (PLAIN_WORD.test(value)) return value;
    throw new SshSetupError(
      "unreachable",
      `${JSON.stringify(value)} cannot safely fill ${whole} in the ProxyCommand for ${tokens.n}. Use \`ssh.jump\` instead.`,
    );
  });
}
