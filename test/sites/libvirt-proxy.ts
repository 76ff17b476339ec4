// Stands between the driver and the lab's real libvirtd, and can spoil any one call.
import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import { procedureName } from "../../provider/drivers/libvirt/rpc/procedures";
import { lab } from "../lab/libvirt";
import type { VirtualClock } from "../support/clock";
import { aimsAt, type Call, type Outage, type Site, type Strike } from "./site";

const WRITES =
  /^(define|undefine|set|start|shutdown|destroy|resume|rename|attach|detach|create|delete|copy|upload|resize|blockResize|refresh)/;
const [PROCEDURE, TYPE, SERIAL, STATUS] = [12, 16, 20, 24];

async function* framesOf(socket: Socket) {
  let rest = Buffer.alloc(0);
  for await (const chunk of socket) {
    for (
      rest = Buffer.concat([rest, chunk]);
      rest.length >= 4 && rest.length >= rest.readUInt32BE();
      rest = rest.subarray(rest.readUInt32BE())
    ) {
      yield rest.subarray(0, rest.readUInt32BE());
    }
  }
}

const [INTERNAL_ERROR, AUTH_FAILED] = [1, 45];

function refusalOf(call: Buffer, code = INTERNAL_ERROR) {
  const text = Buffer.from("refused by the test ");
  const reply = Buffer.concat([call.subarray(0, 28), Buffer.alloc(16), text, Buffer.alloc(32)]);
  for (const [at, value] of [
    [0, reply.length],
    [TYPE, 1],
    [STATUS, 1],
    [28, code],
    [36, 1],
    [40, text.length],
  ])
    reply.writeUInt32BE(value, at);
  return reply;
}

export async function startProxy(
  socketPath: string,
  clock: VirtualClock,
): Promise<Pick<Site, "calls" | "strike" | "beginOutage" | "freeze" | "close"> & { idle: () => Promise<unknown> }> {
  const calls: Call[] = [];
  const clients = new Set<Socket>();
  const inFlight = new Set<Promise<unknown>>();
  let planned: (Strike & { seen: number }) | undefined;
  let frozen = false;
  let outage: { kind?: Outage; end: number } = { end: 0 };
  const suffers = (kind: Outage) => outage.kind === kind && clock.now() < outage.end;

  async function relay(client: Socket) {
    const daemon = connect(lab.socket);
    const awaited = new Map<number, (reply: Buffer) => Promise<void>>();
    for (const socket of [client, daemon]) socket.on("error", () => {});
    clients.add(client);
    const replies = async () => {
      for await (const frame of framesOf(daemon)) {
        const handler = frame.readUInt32BE(TYPE) === 1 && awaited.get(frame.readUInt32BE(SERIAL));
        if (handler) void handler(frame);
        else client.write(frame);
      }
    };
    const ended = replies().catch(() => {});
    let struck: unknown;
    // A daemon that ends hangs up. A strike that restarts it is waited for, or the virtual clock would race ahead.
    void ended.then(() => struck).then(() => client.end());

    const pass = async (frame: Buffer, strike?: Strike) => {
      await strike?.before?.();
      const answered = new Promise<Buffer>((resolve) =>
        awaited.set(frame.readUInt32BE(SERIAL), async (reply) => resolve(reply)),
      );
      const settled = Promise.race([answered, ended]).then(() => inFlight.delete(settled));
      inFlight.add(settled);
      daemon.write(frame);
      const reply = await answered;
      const passBack = async () => {
        await strike?.after?.();
        if (strike?.blow === "lose reply") client.destroy();
        else client.write(reply);
      };
      await (struck = Promise.all([struck, passBack()]));
    };

    try {
      for await (const frame of framesOf(client)) {
        if (frozen) continue;
        if (frame.readUInt32BE(TYPE) !== 0) {
          daemon.write(frame);
          continue;
        }
        const label = procedureName(frame.readUInt32BE(PROCEDURE));
        const call = { label, writes: WRITES.test(label) };
        calls.push(call);
        const strike = planned && aimsAt(planned, call) && ++planned.seen === planned.nth ? planned : undefined;
        if (suffers("no answer")) client.destroy();
        else if (suffers("failing logins")) client.end(refusalOf(frame, AUTH_FAILED));
        else if ((suffers("refused writes") && call.writes) || (suffers("failing starts") && label === "start"))
          client.write(refusalOf(frame));
        else if (strike?.blow === "refuse") client.write(refusalOf(frame));
        // libvirt has no logins to expire. Its nearest thing is a daemon that restarts.
        else if (strike?.blow === "expire login") client.destroy();
        else if (strike?.blow === "hang") hurryUntilClosed(client);
        else void pass(frame, strike);
      }
    } finally {
      await Promise.all(inFlight);
      daemon.destroy();
    }
  }

  function hurryUntilClosed(client: Socket) {
    const { patience } = clock;
    void Promise.all(inFlight).then(() => (clock.patience = 100));
    client.once("close", () => (clock.patience = patience));
  }

  const server = createServer((client) => void relay(client).catch(() => {}));
  await once(server.listen(socketPath), "listening");
  return {
    calls: () => calls,
    strike(strike) {
      const mine = (planned = { ...strike, seen: 0 });
      return () => ((planned = undefined), mine.seen >= mine.nth);
    },
    beginOutage(kind, lasting) {
      outage = { kind, end: clock.now() + lasting };
      return () => void (outage = { end: 0 });
    },
    freeze() {
      frozen = true;
      return () => {
        for (const client of clients) client.destroy();
        frozen = false;
      };
    },
    idle: () => Promise.all(inFlight),
    async close() {
      server.close();
      for (const client of clients) client.destroy();
    },
  };
}
