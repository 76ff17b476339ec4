import { EventEmitter, once } from "node:events";
import pLimit from "p-limit";
import type { Extent } from "../../../images";
import { type Clock, MINUTE, SECOND } from "../../../time";
import type { LibvirtConnection } from "../connection";
import { Channel } from "./channel";
import { Dialler } from "./dial";
import { Procedure } from "./procedures";
import { optional, type Reader, text, u32 } from "./xdr";

const GREETING_TIMEOUT = 20 * SECOND;
const CALL_TIMEOUT = MINUTE;
const POLKIT = 2;
const LIFECYCLE_EVENTS = 0;
/** Over SSH each may take one of sshd's ten sessions. */
const MAX_SLOW_CALLS = 8;
/** No copy or upload can take these, so that a start never waits behind one. */
const KEPT_FOR_POWER = 2;

/**
 * Calls on one host. The daemon serves five calls of a connection at a time, so quick ones share a connection, which
 * also brings events, and each slow one gets a connection to itself.
 */
export class Client {
  readonly label: string;
  private readonly dialler: Dialler;
  private readonly events = new EventEmitter().setMaxListeners(0);
  private readonly slowCalls = pLimit(MAX_SLOW_CALLS);
  private readonly otherThanPower = pLimit(MAX_SLOW_CALLS - KEPT_FOR_POWER);
  private readonly idle: Channel[] = [];
  private readonly all = new Set<Channel>();
  private shared?: Promise<Channel>;

  constructor(
    readonly connection: LibvirtConnection,
    readonly clock: Clock,
  ) {
    const { name, ssh } = connection.uri;
    this.label = `libvirt at ${ssh ? name.replace("qemu://", `qemu+ssh://${ssh.host}`) : name}`;
    this.dialler = new Dialler(connection, clock);
  }

  async call(procedure: Procedure, ...args: Buffer[]): Promise<Reader> {
    return (await this.sharedChannel()).call(procedure, args, CALL_TIMEOUT);
  }

  slowCall(timeout: number, procedure: Procedure, ...args: Buffer[]): Promise<Reader> {
    return this.alone((channel) => channel.call(procedure, args, timeout));
  }

  /** A slow call that switches a VM on or off. */
  powerCall(timeout: number, procedure: Procedure, ...args: Buffer[]): Promise<Reader> {
    return this.onOwnChannel((channel) => channel.call(procedure, args, timeout));
  }

  upload(procedure: Procedure, args: Buffer[], extents: AsyncIterable<Extent> | Iterable<Extent>): Promise<void> {
    return this.alone(async (channel) => {
      try {
        await channel.upload(procedure, args, extents);
      } catch (error) {
        // Closing the connection is the only reliable way to abort a stream.
        channel.close();
        throw error;
      }
    });
  }

  download(procedure: Procedure, ...args: Buffer[]): Promise<Buffer> {
    return this.alone((channel) => channel.download(procedure, args, CALL_TIMEOUT));
  }

  async nextLifecycleEvent(uuid: string, signal: AbortSignal): Promise<void> {
    await once(this.events, uuid, { signal });
  }

  /** Until the result is called. */
  watchLifecycle(uuid: string, listener: (event: number, detail: number) => void): () => void {
    this.events.on(uuid, listener);
    return () => this.events.off(uuid, listener);
  }

  async close(): Promise<void> {
    for (const channel of this.all) channel.close();
    await this.dialler.close();
  }

  private async sharedChannel(): Promise<Channel> {
    const current = (this.shared ??= this.openWithEvents());
    const forget = (): void => {
      if (this.shared === current) this.shared = undefined;
    };
    current.catch(forget);
    const channel = await current;
    if (!channel.closed) return channel;
    forget();
    return (this.shared ??= this.openWithEvents());
  }

  private alone<T>(work: (channel: Channel) => Promise<T>): Promise<T> {
    return this.otherThanPower(() => this.onOwnChannel(work));
  }

  private onOwnChannel<T>(work: (channel: Channel) => Promise<T>): Promise<T> {
    return this.slowCalls(async () => {
      let channel = this.idle.pop();
      while (channel?.closed) channel = this.idle.pop();
      channel ??= await this.open();
      return work(channel).finally(() => this.idle.push(channel));
    });
  }

  private async openWithEvents(): Promise<Channel> {
    const channel = await this.open();
    channel.onEvent = (procedure, body) => {
      if (procedure !== Procedure.lifecycleEvent) return;
      body.u32();
      body.text();
      const [uuid, , event, detail] = [body.uuid(), body.u32(), body.u32(), body.u32()];
      this.events.emit(uuid, event, detail);
    };
    await channel.call(Procedure.registerForEvents, [u32(LIFECYCLE_EVENTS), optional(undefined)], GREETING_TIMEOUT);
    return channel;
  }

  private async open(): Promise<Channel> {
    const channel = new Channel(await this.dialler.dial(), this.label, this.clock);
    this.all.add(channel);
    try {
      const offered = await channel.call(Procedure.authList, [], GREETING_TIMEOUT);
      if (offered.list(() => offered.u32()).includes(POLKIT))
        await channel.call(Procedure.authPolkit, [], GREETING_TIMEOUT);
      await channel.call(Procedure.open, [optional(text(this.connection.uri.name)), u32(0)], GREETING_TIMEOUT);
      return channel;
    } catch (error) {
      channel.close();
      throw error;
    }
  }
}
