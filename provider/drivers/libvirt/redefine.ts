import { SteadyError } from "../../errors";
import type { Host } from "./host";
import { XmlFlag } from "./rpc/domains";
import { Code, ignoring } from "./rpc/errors";
import { Procedure } from "./rpc/procedures";
import { type Element, parseXml, serialise } from "./xml";

/** From `virDomainEventType`, and `virDomainEventUndefinedDetailType`. */
const DEFINED = 0;
const UNDEFINED = 1;
const REMOVED = 0;

/**
 * Edits a stored definition in place, since one that is made afresh would lose what others put there. It gives the result.
 *
 * libvirt has one call both to edit a domain and to make one. So if someone deletes the domain between our read and our
 * write, the write brings it back. The daemon's events show that, and we delete it again.
 */
export async function redefine(
  host: Host,
  uuid: string,
  edit: (domain: Element) => void,
  { validate = false } = {},
): Promise<Element> {
  const { client, domains } = host;
  let definitionsSinceDeletion: number | undefined;
  const stopWatching = client.watchLifecycle(uuid, (event, detail) => {
    if (event === UNDEFINED && detail === REMOVED) definitionsSinceDeletion = 0;
    if (event === DEFINED && definitionsSinceDeletion !== undefined) definitionsSinceDeletion++;
  });
  try {
    const domain = parseXml(await domains.xml(uuid, XmlFlag.inactive | XmlFlag.secure));
    const before = serialise(domain);
    edit(domain);
    if (serialise(domain) !== before) await domains.define(serialise(domain), validate);
    if (definitionsSinceDeletion === undefined) return domain;

    // The event of our own write may come after its reply. One more call lets it arrive.
    await client.call(Procedure.version);
    // With more than one, someone else has defined it again too, and so wants it.
    if (definitionsSinceDeletion > 1) return domain;
    await domains.undefineOnly(uuid, await host.version()).catch(ignoring(Code.noDomain));
    throw new SteadyError("refused", "Someone deleted it meanwhile.");
  } finally {
    stopWatching();
  }
}
