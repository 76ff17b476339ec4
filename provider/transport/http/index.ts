export { HttpClient, type HttpClientOptions } from "./client";
export { type HttpReply, type HttpRequest, HttpUnreachable, type StreamedBody, type TlsTrust } from "./types";

/** Loaded on demand, since most runs download nothing. */
export const download: typeof import("./download").download = async (...args) =>
  (await import("./download.js")).download(...args);
