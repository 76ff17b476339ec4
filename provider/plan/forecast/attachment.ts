// How a forecast gets to `steadyvm report` as data.
//
// All that a dynamic provider can add to a preview is a message. The terminal drops a message's last line if that is
// blank, and `pulumi preview --json` keeps it. So the forecast goes there: deflated, in octal, with a different Unicode
// space for each digit.
import { deflateRawSync, inflateRawSync } from "node:zlib";
import { type Forecast, forecastSchema } from "./forecast";

const ZERO = 0x2002;
const LAST_LINE = /(?:^|\n)([\u2002-\u2009]+)\s*$/;

export function withAttachment(text: string, forecast: Forecast): string {
  const octal = [...deflateRawSync(JSON.stringify(forecast))].map((byte) => byte.toString(8).padStart(3, "0")).join("");
  return `${text}\n${octal.replace(/\d/g, (digit) => String.fromCharCode(ZERO + Number(digit)))}`;
}

/** Nothing, if the message has no attachment or a damaged one. */
export function attachmentOf(message: string): Forecast | undefined {
  const octal = LAST_LINE.exec(message)?.[1]?.replace(/./g, (space) => String(space.charCodeAt(0) - ZERO));
  const bytes = Buffer.from((octal?.match(/.../g) ?? []).map((digits) => parseInt(digits, 8)));
  try {
    return forecastSchema.parse(JSON.parse(inflateRawSync(bytes, { maxOutputLength: 1 << 24 }).toString()));
  } catch {
    return undefined;
  }
}
