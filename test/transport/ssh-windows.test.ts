import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { systemClock } from "../../provider/time";
import { resolveRoute } from "../../provider/transport/ssh/config";
import { tempDir } from "../images/fixtures";

const HOME = "C:\\Users\\First Last";
const OUTPUT = [
  "user ops",
  "hostname kvm1.example.com",
  "port 22",
  `identityfile ${HOME}\\.ssh\\id_ed25519`,
  "globalknownhostsfile __PROGRAMDATA__\\ssh/ssh_known_hosts __PROGRAMDATA__\\ssh/ssh_known_hosts2",
  `userknownhostsfile ${HOME}/.ssh/known_hosts ${HOME}/.ssh/known_hosts2`,
];

test("each file in the `ssh -G` output of Windows is read as a path of its own", async (t) => {
  const folder = tempDir(t);
  writeFileSync(path.join(folder, "ssh"), `#!/bin/sh\nprintf '%s\\r\\n' '${OUTPUT.join("' '")}'\n`, { mode: 0o755 });
  Object.assign(process.env, { PATH: folder + path.delimiter + process.env.PATH, ProgramData: "C:\\ProgramData" });

  const [hop] = await resolveRoute({ host: "kvm1" }, systemClock);
  assert.deepEqual([hop.user, hop.hostName, hop.port], ["ops", "kvm1.example.com", 22]);
  assert.deepEqual(hop.identityFiles, [`${HOME}\\.ssh\\id_ed25519`]);
  assert.deepEqual(hop.userKnownHosts, [`${HOME}/.ssh/known_hosts`, `${HOME}/.ssh/known_hosts2`]);
  assert.deepEqual(hop.globalKnownHosts, [
    "C:\\ProgramData\\ssh/ssh_known_hosts",
    "C:\\ProgramData\\ssh/ssh_known_hosts2",
  ]);
});
