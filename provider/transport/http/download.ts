import http from "node:http";
import https from "node:https";
import { Readable } from "node:stream";
import { rootCertificates } from "node:tls";
import axios, { type AxiosResponse } from "axios";
import { type FailureKind, SteadyError } from "../../errors";
import { logCall } from "../../log";
import { type Clock, formatDuration, MINUTE, withDeadline } from "../../time";
import { codeOf, networkProblem } from "../network-errors";
import { TCP_OPTIONS } from "../tcp";
import { USER_AGENT } from "./types";

interface DownloadOptions {
  clock: Clock;
  signal?: AbortSignal;
  /** A PEM certificate to trust besides the usual roots. */
  ca?: string;
  /** How long the server may stay silent. A slow reader doesn't count against it. Default: one minute. */
  idleTimeout?: number;
}

interface Download {
  /** The bytes as the server holds them. Read it to the end or destroy it. It fails with a SteadyError. */
  body: Readable;
  length?: number;
  /** Where the redirects ended, without credentials. Its query may be a signature, so never print it. */
  finalUrl: string;
}

const MAX_REDIRECTS = 10;
const REDIRECTS = new Set([301, 302, 303, 307, 308]);
const UNTRUSTED_CERTIFICATE = /CERT|UNABLE_TO_VERIFY/;

/** A URL without the parts that may be secret. */
function displayUrl(url: string | URL): string {
  const { origin, pathname } = new URL(url);
  return origin + pathname;
}

export async function download(url: string, options: DownloadOptions): Promise<Download> {
  const first = webUrl(url);
  if (!first) throw new SteadyError("refused", "The address to download is not a valid http:// or https:// URL.");

  let current = first;
  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    const { status, headers, data } = await logCall(
      `GET ${displayUrl(current)}`,
      () => get(current, options),
      (response) => String(response.status),
    );
    if (status === 200) {
      const length = headers["content-length"];
      return {
        body: guardedBody(data, current, options),
        length: length === undefined ? undefined : Number(length),
        finalUrl: displayUrl(current) + current.search,
      };
    }
    data.destroy();
    if (!REDIRECTS.has(status)) throw statusFailure(current, status);
    current = redirectTarget(current, headers.location, first);
  }
  throw failure("refused", first, `it redirects more than ${MAX_REDIRECTS} times`);
}

function webUrl(text: string, base?: URL): URL | undefined {
  if (!URL.canParse(text, base?.href)) return undefined;
  const url = new URL(text, base);
  return url.protocol === "https:" || url.protocol === "http:" ? url : undefined;
}

function redirectTarget(from: URL, location: unknown, first: URL): URL {
  const next = typeof location === "string" ? webUrl(location, from) : undefined;
  if (!next) throw failure("refused", from, "it redirects to something that is not an http:// or https:// URL");
  if (from.protocol === "https:" && next.protocol === "http:") {
    throw failure("refused", from, `it redirects to ${displayUrl(next)}, which is not encrypted. Use another mirror`);
  }
  const sameOrigin = next.origin === first.origin;
  next.username = sameOrigin ? first.username : "";
  next.password = sameOrigin ? first.password : "";
  return next;
}

async function get(url: URL, options: DownloadOptions): Promise<AxiosResponse<Readable>> {
  const { signal, ca } = options;
  try {
    const response = await unlessSilent(options, (overdue) =>
      axios.get<Readable>(url.href, {
        adapter: "http",
        // Some mirrors label a .gz file as gzip-encoded, and its checksum is that of the packed bytes.
        headers: { Accept: "*/*", "Accept-Encoding": "identity", "User-Agent": USER_AGENT },
        decompress: false,
        maxRedirects: 0,
        responseType: "stream",
        validateStatus: null,
        httpAgent: new http.Agent(TCP_OPTIONS),
        httpsAgent: new https.Agent({ ...TCP_OPTIONS, ...(ca && { ca: [...rootCertificates, ca] }) }),
        signal: signal ? AbortSignal.any([signal, overdue]) : overdue,
      }),
    );
    // The stream keeps an early error until the first read reports it.
    response.data.on("error", () => {});
    return response;
  } catch (error) {
    throw transferFailure(url, error, options);
  }
}

function guardedBody(source: Readable, url: URL, options: DownloadOptions): Readable {
  const chunks: AsyncIterator<Buffer, undefined> = source[Symbol.asyncIterator]();
  const next = async (): Promise<Buffer | null> => {
    const chunk = await unlessSilent(options, () => chunks.next());
    // A cancelled response can end as if it were whole.
    options.signal?.throwIfAborted();
    return chunk.value ?? null;
  };
  return new Readable({
    read(): void {
      next().then(
        (chunk) => this.push(chunk),
        (error: unknown) => this.destroy(transferFailure(url, error, options)),
      );
    },
    destroy(error, done): void {
      source.destroy();
      done(error);
    },
  });
}

function unlessSilent<T>(options: DownloadOptions, work: (overdue: AbortSignal) => Promise<T>): Promise<T> {
  const { clock, idleTimeout = MINUTE } = options;
  const late = (): Error => new SteadyError("unreachable", `nothing arrived for ${formatDuration(idleTimeout)}`);
  return withDeadline(clock, idleTimeout, late, work);
}

function transferFailure(url: URL, error: unknown, { signal }: DownloadOptions): SteadyError {
  if (signal?.aborted) return failure("refused", url, "the download was cancelled");
  const code = codeOf(error) ?? "";
  if (UNTRUSTED_CERTIFICATE.test(code)) {
    return failure("denied", url, `its certificate is not trusted (${code}). Name its CA in NODE_EXTRA_CA_CERTS`);
  }
  return failure("unreachable", url, networkProblem(error));
}

function statusFailure(url: URL, status: number): SteadyError {
  const answer = `the server answered ${status}`;
  if (status === 401 || status === 403) return failure("denied", url, `${answer}. Check the URL's credentials`);
  if (status === 429 || status >= 500) return failure("busy", url, `${answer}. Try again later`);
  return failure("refused", url, `${answer}. Check the URL`);
}

function failure(kind: FailureKind, url: URL, why: string): SteadyError {
  return new SteadyError(kind, `Could not download ${displayUrl(url)}: ${why}.`);
}
