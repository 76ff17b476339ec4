import { broken, type Problem } from "../../schema/problem";
import { MINUTE } from "../../time";
import type { HostResource, HostResourceDriver } from "../host-resource-contract";
import type { Host } from "./host";
import { Code, ignoring } from "./rpc/errors";
import { Procedure } from "./rpc/procedures";
import { text, u32 } from "./rpc/xdr";
import { poolHandle, poolOf } from "./storage";
import { add, parseXml, serialise } from "./xml";

/** From `virStoragePoolCreateFlags`. It makes the folder, and leaves one that is there as it is. */
const WITH_BUILD = 1;

function handleOf({ uuid, settings }: HostResource): Buffer {
  return poolHandle({ uuid, name: String(settings.name) });
}

export class HostPools implements HostResourceDriver {
  constructor(private readonly host: Host) {}

  async list(): Promise<HostResource[]> {
    const { storage, client } = this.host;
    const described = (await storage.pools(true)).map(async (pool): Promise<HostResource[]> => {
      const reply = await client.call(Procedure.poolAutostarts, poolHandle(pool)).catch(ignoring(Code.noPool));
      const { uuid, name, directory: path, active } = pool;
      return reply ? [{ uuid, settings: { name, path, active, autostart: reply.u32() === 1 } }] : [];
    });
    return (await Promise.all(described)).flat();
  }

  async validate({ uuid, settings }: HostResource): Promise<Problem[]> {
    const rival = (await this.host.storage.pools(true)).find(
      (pool) => pool.directory === settings.path && pool.uuid !== uuid,
    );
    return broken([
      [
        rival,
        "path",
        `is the folder of the pool "${rival?.name}". Use that pool by its name, or choose another folder`,
      ],
    ]);
  }

  async apply(wanted: HostResource): Promise<void> {
    const { storage, client } = this.host;
    const found = (await storage.pools(true)).find(({ uuid }) => uuid === wanted.uuid);
    if (!found) {
      const pool = parseXml('<pool type="dir"/>');
      add(pool, "name", {}, String(wanted.settings.name));
      add(pool, "uuid", {}, wanted.uuid);
      add(add(pool, "target"), "path", {}, String(wanted.settings.path));
      await client.call(Procedure.definePool, text(serialise(pool)), u32(0));
    }
    await client.call(Procedure.setPoolAutostart, handleOf(wanted), u32(1));
    if (!found?.active) await client.slowCall(10 * MINUTE, Procedure.startPool, handleOf(wanted), u32(WITH_BUILD));
  }

  async usersOf({ settings }: HostResource): Promise<string[]> {
    const { storage, usage } = this.host;
    const users = (await usage.afresh()).usersOfFolder(String(settings.path));
    const volumes = (await storage.listAll()).filter((id) => poolOf(id) === settings.name);
    return users.length > 0 ? users : volumes.map((id) => `volume ${JSON.stringify(id)}`);
  }

  async delete(pool: HostResource): Promise<void> {
    const { storage, client } = this.host;
    await client.call(Procedure.stopPool, handleOf(pool)).catch(ignoring(Code.noPool, Code.wrongState));
    await client.call(Procedure.undefinePool, handleOf(pool)).catch(ignoring(Code.noPool));
    await storage.pools(true);
  }
}
