// Preloaded into each test file's process. If the runner listed that file, it runs in a lab of its own instead.
const { spawnSync } = require("node:child_process");
const path = require("node:path");

// For each file, the root to run in, or "" for this machine's own.
const root = JSON.parse(process.env.STEADYVM_LAB_FILES ?? "{}")[process.argv[1]];

if (!process.env.STEADYVM_LAB && root !== undefined) {
  const again = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  // The death signal takes the lab down when the runner ends this process for taking too long.
  const args = ["--pdeathsig", "TERM", path.join(__dirname, "run"), ...again];
  const env = { ...process.env, STEADYVM_LAB_ROOT: root };
  process.exit(spawnSync("setpriv", args, { stdio: "inherit", env }).status ?? 1);
}
