import { randomBytes, scryptSync } from "node:crypto";
import { all, type Element, parseXml, read, serialise, set } from "./xml";

// libvirt hides a console's password and a disk's cookies from read-only logins, but shows them all of <metadata>.
// So wherever we keep a copy of a declared device, each of those is replaced by a seal: a salt and a slow hash.

const SEAL = /^sealed:([^:]+):[0-9a-f]{32}$/;
/** In place of a seal whose password was no longer known when the device was put back. */
const LOST = `sealed:lost:${"0".repeat(32)}`;

interface Field {
  value: string;
  replace(value: string): void;
}

function fieldsOf(device: Element): Field[] {
  const password = read(device, "@passwd");
  const cookies = all(device, "source/cookies/cookie").map((cookie): Field => ({
    value: cookie.textContent ?? "",
    replace: (value) => set(cookie, {}, value),
  }));
  return password ? [{ value: password, replace: (passwd) => set(device, { passwd }) }, ...cookies] : cookies;
}

function seal(password: string, salt: string): string {
  return `sealed:${salt}:${scryptSync(password, salt, 16, { cost: 4096 }).toString("hex")}`;
}

function opens(password: string, sealed: string): boolean {
  const salt = SEAL.exec(sealed)?.[1];
  return salt !== undefined && seal(password, salt) === sealed;
}

export function passwordsIn(device: Element): string[] {
  return fieldsOf(device).map(({ value }) => value);
}

export function hasClearPassword(xml: string): boolean {
  return passwordsIn(parseXml(xml)).some((value) => !SEAL.test(value));
}

/** A device that holds no password stays exactly as it was declared. */
export function sealDevice(xml: string, salt: string): string {
  if (!hasClearPassword(xml)) return xml;
  const device = parseXml(xml);
  for (const field of fieldsOf(device)) if (!SEAL.test(field.value)) field.replace(seal(field.value, salt));
  return serialise(device);
}

/**
 * A rollback asks for a device as it was noted, with seals. This finds their passwords among the `known` ones.
 * If a killed run took one with it, a random one keeps the console locked, and the next update sets the declared one.
 */
export function unsealDevice(xml: string, known: Iterable<string>): { device: Element; noted: string } {
  const [device, noted] = [parseXml(xml), parseXml(xml)];
  const notedFields = fieldsOf(noted);
  for (const [index, field] of fieldsOf(device).entries()) {
    if (!SEAL.test(field.value)) continue;
    const password = [...known].find((each) => opens(each, field.value));
    field.replace(password ?? randomBytes(6).toString("base64url"));
    if (!password) notedFields[index]?.replace(LOST);
  }
  return { device, noted: notedFields.length > 0 ? serialise(noted) : xml };
}

export function isSameDevice(wanted: string, noted: string): boolean {
  if (wanted === noted) return true;
  const [one, other] = [parseXml(wanted), parseXml(noted)];
  const seals = passwordsIn(other);
  const matches = passwordsIn(one).map((value, index) => {
    const sealed = seals[index] ?? "";
    return SEAL.test(value) ? [value, LOST].includes(sealed) : opens(value, sealed);
  });
  for (const field of [...fieldsOf(one), ...fieldsOf(other)]) field.replace("");
  return matches.length > 0 && matches.every(Boolean) && serialise(one) === serialise(other);
}
