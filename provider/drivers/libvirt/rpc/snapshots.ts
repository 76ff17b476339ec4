import { HOUR } from "../../../time";
import type { Client } from "./client";
import { domain } from "./domains";
import { Code, ignoring } from "./errors";
import { Procedure } from "./procedures";
import { text, u32 } from "./xdr";

const Create = { redefine: 1, current: 2, atomic: 1 << 7 } as const;
const FORCE_REVERT = 4;
const WITH_PASSWORDS = 1;
const METADATA_ONLY = 2;

/** libvirt's calls on a domain's snapshots. One with memory takes as long as writing that does. */
export class SnapshotCalls {
  constructor(private readonly client: Client) {}

  async xml(id: string, name: string): Promise<string | undefined> {
    const reply = this.client.call(Procedure.snapshotXml, text(name), domain(id), u32(WITH_PASSWORDS));
    return (await reply.catch(ignoring(Code.noSnapshot)))?.text();
  }

  async create(id: string, xml: string): Promise<void> {
    await this.client.slowCall(HOUR, Procedure.createSnapshot, domain(id), text(xml), u32(Create.atomic));
  }

  /** Changes what libvirt has noted of one, and no disk. */
  async redefine(id: string, xml: string, { current = false } = {}): Promise<void> {
    const flags = Create.redefine | (current ? Create.current : 0);
    await this.client.call(Procedure.createSnapshot, domain(id), text(xml), u32(flags));
  }

  async revert(id: string, name: string): Promise<void> {
    await this.client.slowCall(HOUR, Procedure.revertToSnapshot, text(name), domain(id), u32(FORCE_REVERT));
  }

  async delete(id: string, name: string, { metadataOnly }: { metadataOnly: boolean }): Promise<void> {
    await this.client
      .slowCall(HOUR, Procedure.deleteSnapshot, text(name), domain(id), u32(metadataOnly ? METADATA_ONLY : 0))
      .catch(async (error: unknown) => {
        // libvirt 9 deletes it and still reports a failure, if a later snapshot lacks one of its disks.
        if (await this.xml(id, name)) throw error;
      });
  }
}
