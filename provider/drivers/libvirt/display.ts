import { note, notesOf } from "./metadata";
import { add, all, type Element, ensure, first, read, remove } from "./xml";

// GRUB's graphical terminal, which Debian 13's cloud images use, never boots on a PC that has no video card.
// The card needs no <graphics>, so no console is opened to the network.

const ALIAS = "ua-steadyvm-display";

/** For a new VM. One that exists keeps the hardware that its guest knows. */
export function addDefaultDisplay(domain: Element): void {
  const isPc =
    ["x86_64", "i686"].includes(read(domain, "os/type@arch") ?? "") &&
    /^(pc|q35)/.test(read(domain, "os/type@machine") ?? "pc");
  if (!isPc || first(domain, "devices/video")) return;
  note(domain, { display: true });
  fitDefaultDisplay(domain);
}

/** Our card gives way to one from `libvirt.devices`, since a VM can have only one VGA. It returns when that one goes. */
export function fitDefaultDisplay(domain: Element): void {
  if (!notesOf(domain).display) return;
  const cards = all(domain, "devices/video");
  if (cards.length > 1) remove(cards.find((card) => read(card, "alias@name") === ALIAS));
  if (cards.length > 0) return;
  const card = add(ensure(domain, "devices"), "video");
  add(card, "model", { type: "vga" });
  add(card, "alias", { name: ALIAS });
}
