export { HttpClient, type HttpClientOptions } from "./client";
export { type HttpReply, type HttpRequest, HttpUnreachable, type StreamedBody, type TlsTrust } from "./types";
