// Starts the guardian and exits. So the guardian is no descendant of the provider, whose whole tree a CI runner kills.
import { spawn } from "node:child_process";
import { PIPE } from "./messages";

spawn(process.execPath, [require.resolve("./main")], {
  detached: true,
  windowsHide: true,
  stdio: ["ignore", "ignore", "ignore", PIPE],
}).unref();
