export { HttpClient, type HttpClientOptions } from "./client";
export { displayUrl, type Download, download, type DownloadOptions } from "./download";
export { type HttpReply, type HttpRequest, HttpUnreachable, type StreamedBody, type TlsTrust } from "./types";
