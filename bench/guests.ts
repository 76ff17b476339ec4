// Five real guests, from nothing to SSH: with this library, with a virsh script and with Ansible.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import path from "node:path";
import { createPool, guestAddress, guestExec, lab } from "../test/lab/libvirt";
import { createStack } from "../test/support/stack";
import { command } from "../tools/command";
import { realGuests, removeDomains } from "./lab";
import { type Bench, printRatio, time } from "./measure";
import { bareEngine, fleet } from "./stacks";

const NAMES = ["vm0", "vm1", "vm2", "vm3", "vm4"];
const file = (name: string): string => path.join(__dirname, "guests", name);

/** Times creation, a change of cores and a run with no change, and asks the guests whether each took. */
async function lifeOf(converge: (cores: number) => Promise<unknown>, steps = [1, 2, 2]): Promise<number[]> {
  const times: number[] = [];
  for (const cores of steps) {
    times.push(await time(() => converge(cores)));
    for (const name of NAMES) assert.equal(await guestExec(await guestAddress(name), "nproc"), String(cores));
  }
  await removeDomains();
  return times;
}

export async function guests(bench: Bench): Promise<void> {
  const sha256 = createHash("sha256").update(readFileSync(lab.tinyImage)).digest("hex");
  const settings = async () => ({
    LIBVIRT_DEFAULT_URI: lab.uri,
    LC_ALL: "C.UTF-8",
    POOL_DIR: (await createPool()).dir,
    IMAGE: lab.tinyImage,
    SHA256: sha256,
    KEY: lab.guestKey.keyFile,
  });

  const figures = await bench.medians(async () => {
    const place = realGuests(await createPool());
    place.image = { ...place.image, checksum: `sha256:${sha256}` };
    const stack = await createStack(bench);
    const [create, change, same] = await lifeOf((cores) => {
      stack.write(fleet(place, NAMES.length, { cores }));
      return stack.up();
    });

    const engine = await bareEngine(bench, NAMES.length + 1);
    const bare = await time(() => engine.up());
    const forScript = await settings();
    const [script] = await lifeOf(() => command(file("by-hand"), NAMES, forScript), [1]);

    const forAnsible = await settings();
    const play = ["--inventory", NAMES.join(), "--forks", "5", file("playbook.yml")];
    const [ansibleCreate, ansibleChange, ansibleSame] = await lifeOf((cores) =>
      command("ansible-playbook", [...play, "--extra-vars", `cores=${cores}`], forAnsible),
    );
    return { create, change, same, byHand: script + bare, ansibleCreate, ansibleChange, ansibleSame };
  });

  printRatio("5 guests to SSH, against virsh plus the bare engine", figures.create, figures.byHand, 1.1);
  printRatio("5 guests to SSH, against Ansible", figures.create, figures.ansibleCreate, 1);
  printRatio("5 guests get another CPU, against Ansible", figures.change, figures.ansibleChange, 1);
  printRatio("5 guests with no change, against Ansible", figures.same, figures.ansibleSame, 1);
}
