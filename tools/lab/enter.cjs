// Preloaded into each test file's process. If the runner listed that file, it runs in a lab of its own instead.
const { spawnSync } = require("node:child_process");
const path = require("node:path");

const listed = JSON.parse(process.env.STEADYVM_LAB_FILES ?? "[]");

if (!process.env.STEADYVM_LAB && listed.includes(process.argv[1])) {
  const again = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  // The death signal takes the lab down when the runner ends this process for taking too long.
  const args = ["--pdeathsig", "TERM", path.join(__dirname, "run"), ...again];
  process.exit(spawnSync("setpriv", args, { stdio: "inherit" }).status ?? 1);
}
