// Other tests trust the Pulumi harness, so these check it without the library.
import assert from "node:assert/strict";
import { test } from "node:test";
import { needs } from "../support/needs";
import { createStack } from "../support/stack";

/** A dynamic resource that logs through the engine, and never finishes creating if its text is "hang". */
const program = `
  const pulumi = require("@pulumi/pulumi");
  function provider() {
    const { EngineClient } = require("@pulumi/pulumi/proto/engine_grpc_pb");
    const { LogRequest } = require("@pulumi/pulumi/proto/engine_pb");
    const sdk = require("node:module").createRequire(require.resolve("@pulumi/pulumi"));
    const engine = new EngineClient(process.argv[2], sdk("@grpc/grpc-js").credentials.createInsecure());
    const log = (text) => new Promise((done) => engine.log(new LogRequest().setSeverity(2).setMessage(text), done));
    return {
      async create(inputs) {
        await log("creating " + inputs.text);
        if (inputs.text === "hang") await new Promise(() => {});
        return { id: "1", outs: inputs };
      },
    };
  }
  const text = new pulumi.Config().require("text");
  const inputs = { text, __provider: "exports.handler = " + provider };
  exports.text = new pulumi.CustomResource("pulumi-nodejs:dynamic:Resource", "note", inputs).text;
`;

test("a dynamic resource lives on the real engine, and its host can reach that engine", needs("pulumi"), async (t) => {
  const stack = await createStack(t, { program, config: { text: "hello" } });
  assert.deepEqual((await stack.preview()).changes, ["create note"]);
  assert.match((await stack.up()).text, /warning: creating hello/);
  assert.deepEqual(await stack.outputs(), { text: "hello" });
  await stack.destroy();
  assert.deepEqual((await stack.exportState()).resources, []);
});

test("a killed CLI leaves a pending operation and an orphaned host", needs("pulumi"), async (t) => {
  const stack = await createStack(t, { program, config: { text: "hang" } });
  const up = stack.spawn();
  await up.waitFor(/creating hang/);
  up.kill();
  await up.done;
  assert.ok(up.survivors().some(({ command }) => /pulumi-nodejs|dynamic-provider/.test(command)));
  assert.equal((await stack.exportState()).pending.length, 1);
});

test("TypeScript, main and nodeargs are honoured, and a program's error fails the run", needs("pulumi"), async (t) => {
  const stack = await createStack(t);
  const runtime = "{ name: nodejs, options: { nodeargs: --title=chosen } }";
  stack.write(`{ name: project, main: other.ts, runtime: ${runtime} }`, "Pulumi.yaml");
  stack.write("export const title: string = process.title; throw new Error(`title is ${title}`);", "other.ts");
  assert.match((await stack.preview({ expectFailure: true })).messages, /title is chosen/);
});
