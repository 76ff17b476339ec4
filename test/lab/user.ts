// An ordinary user, who exists only in the lab's mount namespace.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { copyFileSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import path from "node:path";
import { repoDir } from "../../tools/paths";
import { findPulumi } from "../../tools/pulumi/locate";
import type { Stack } from "../support/stack";
import { eventually, lab, restartDaemon } from "./libvirt";

let nextId = 4200;

function bind(source: string, target: string) {
  assert.ok(process.env.STEADYVM_LAB, "Outside a lab, this would change the machine's own mounts.");
  execFileSync("mount", ["--bind", source, target]);
}

function editInLab(file: string, edit: (text: string) => string) {
  const copy = path.join(lab.dir, `${path.basename(file)}-${nextId}`);
  writeFileSync(copy, edit(readFileSync(file, "utf8")));
  bind(copy, file);
}

/** On a stock Debian host, polkit is what lets the "libvirt" group in. */
export async function startPolkit() {
  assert.ok(process.env.STEADYVM_LAB, "Outside a lab, this would be the machine's own bus.");
  mkdirSync("/run/dbus");
  execFileSync("dbus-daemon", ["--system", "--fork"], { stdio: "ignore" });
  spawn("/usr/lib/polkit-1/polkitd", ["--no-debug"], { stdio: "ignore" }).unref();
  const listNames = ["--system", "--print-reply", "--dest=org.freedesktop.DBus", "/", "org.freedesktop.DBus.ListNames"];
  await eventually(
    () => assert.match(execFileSync("dbus-send", listNames, { encoding: "utf8" }), /PolicyKit1/),
    60_000,
  );
  // It looks for the bus only once.
  await restartDaemon();
}

export function addUser(name: string, { inLibvirtGroup = false } = {}) {
  const id = ++nextId;
  const home = path.join(lab.dir, name);
  editInLab("/etc/passwd", (text) => `${text}${name}:x:${id}:${id}::${home}:/bin/sh\n`);
  editInLab(
    "/etc/group",
    (text) => `${inLibvirtGroup ? text.replace(/^(libvirt:.*:).*/m, `$1${name}`) : text}${name}:x:${id}:\n`,
  );

  // Root may keep these where no other user can reach them.
  const [bin, checkout, pulumi, wrapper] = ["bin", "checkout", "pulumi", "wrapper"].map((each) =>
    path.join(home, each),
  );
  for (const folder of [bin, checkout, pulumi, wrapper]) mkdirSync(folder, { recursive: true });
  const image = path.join(home, "tiny.qcow2");
  copyFileSync(lab.tinyImage, image);
  writeFileSync(path.join(bin, "node"), "");
  execFileSync("chown", ["-R", `${name}:`, home]);
  bind(process.execPath, path.join(bin, "node"));
  bind(repoDir, checkout);
  bind(findPulumi()!, pulumi);

  const become = [
    ["setpriv", "--reuid", name, "--regid", name, "--init-groups"],
    ["env", "-u", "LIBVIRT_DEFAULT_URI", "-u", "XDG_CACHE_HOME", "-u", "XDG_RUNTIME_DIR", "-u", "TMPDIR"],
    [`HOME=${home}`, `USER=${name}`, `PATH=${pulumi}:${bin}:/usr/bin:/bin`],
  ].flat();
  writeFileSync(path.join(wrapper, "pulumi"), `#!/bin/sh\nexec ${become.join(" ")} pulumi "$@"\n`, { mode: 0o755 });

  return {
    home,
    image,
    run: (...command: string[]) =>
      execFileSync(become[0], [...become.slice(1), ...command], { cwd: home, encoding: "utf8" }).trim(),
    /** From now on, the stack's files are this user's, and so are its commands. */
    takeOver(stack: Stack) {
      for (const [link, target] of Object.entries({ "pulumi-steadyvm": "", "@pulumi": "node_modules/@pulumi" })) {
        rmSync(path.join(stack.dir, "node_modules", link));
        symlinkSync(path.join(checkout, target), path.join(stack.dir, "node_modules", link));
      }
      execFileSync("chown", ["-R", "--no-dereference", `${name}:`, path.dirname(stack.dir)]);
      stack.env.PATH = `${wrapper}:${process.env.PATH}`;
    },
  };
}
