// The guest of a history on libvirt: a BIOS that boots nothing, and lets go of each device that it is asked to.
// Emulating the real one is most of the cost of a start.

/** 16-bit x86, at F000:0000. */
const SET_UP = [
  "67 66 c7 05 f0 00 e0 fe ff 01 00 00", // turn the local APIC on. An emulated CPU reaches it even in real mode
  "67 66 c7 05 50 03 e0 fe 00 07 00 00", // have it pass on the PIC's interrupts
  "b0 13 e6 20  b0 08 e6 21  b0 03 e6 21", // the PIC: IRQ 0 is vector 8, and needs no acknowledgement
  "b0 fe e6 21", // only IRQ 0, the timer, which ticks 18 times a second
  "c7 06 20 00 00 01  c7 06 22 00 00 f0", // vector 8 = F000:0100
  "ea 00 01 00 f0", // jmp F000:0100
];

/** At F000:0100. The ports are those of QEMU's ACPI hotplug on the machine "pc". */
const AT_EACH_TICK = [
  "bc 00 70", // mov sp, 0x7000: it never returns
  "ba 04 ae  66 ed", // read from 0xae04 which PCI slots the host wants back
  "ba 08 ae  66 ef", // write them to 0xae08, which ejects one
  "fb f4", // sti, hlt
];

/** At F000:FFF0, where the CPU begins. */
const RESET = ["ea 00 00 00 f0"]; // jmp F000:0000

export function tinyBios() {
  const rom = Buffer.alloc(0x40000);
  const put = (offset: number, code: string[]) => rom.write(code.join("").replaceAll(" ", ""), 0x30000 + offset, "hex");
  put(0, SET_UP);
  put(0x100, AT_EACH_TICK);
  put(0xfff0, RESET);
  return rom;
}
