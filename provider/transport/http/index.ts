export { HttpClient, type HttpClientOptions } from "./client";
export { download } from "./download";
export { type HttpReply, type HttpRequest, HttpUnreachable, type StreamedBody, type TlsTrust } from "./types";
