import assert from "node:assert/strict";
import { test } from "node:test";
import { repoDir } from "../../tools/paths";
import { needs } from "../support/needs";
import { start } from "../support/process";

// What `npm start` runs. Other tests are loading dist/ meanwhile, so this one must not build it again.
test("the demo changes a CPU count on the simulator, and says that it is one", needs("pulumi"), async () => {
  const { code, text } = await start(process.execPath, ["--import", "tsx", "tools/demo/main.ts", "--no-set-up"], {
    cwd: repoDir,
    env: process.env,
  }).done;
  assert.equal(code, 0, text);
  assert.match(
    text,
    /simulator on loopback[^]*ApiToken[^]*running, with cores = 1[^]*will restart: cores 1 -> 2[^]*running, with cores = 2/,
  );
});
