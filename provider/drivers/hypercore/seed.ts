import { parseDocument } from "yaml";
import { seedFiles } from "../../cloud-init/files";
import type { Seed, SeedNic } from "../../cloud-init/seed";
import { refuseIfAny } from "../../schema/problem";

// The API takes user-data and meta-data, and has no field for network-config. So addresses travel in the meta-data,
// under the key from which cloud-init reads an interfaces(5) file.

const INTERFACES = "network-interfaces";

export function cloudInitData(seed: Seed): { userData: string; metaData: string } {
  if (seed.networkConfig) {
    const remedy = `Use the NICs' ipv4 and ipv6, or put ${INTERFACES} in metaData`;
    refuseIfAny([{ path: "cloudInit.networkConfig", message: `HyperCore has no way to pass it on. ${remedy}` }]);
  }
  const files = seedFiles(seed);
  const metaData = parseDocument(files["meta-data"], { version: "1.1" });
  if (seed.nics.length > 0) {
    if (metaData.has(INTERFACES)) {
      const message = `has ${INTERFACES}, which can't be combined with dns, or with a NIC's ipv4 or ipv6`;
      refuseIfAny([{ path: "cloudInit.metaData", message }]);
    }
    metaData.set(INTERFACES, seed.nics.flatMap((nic) => stanzas(nic, seed.dns)).join(""));
  }
  const base64 = (text: string): string => Buffer.from(text).toString("base64");
  return { userData: base64(files["user-data"]), metaData: base64(metaData.toString({ lineWidth: 0 })) };
}

/** cloud-init's parser allows one stanza for each name, so a second family goes under an alias. */
function stanzas({ slot, mac, ipv4, ipv6 }: SeedNic, dns: Seed["dns"]): string[] {
  const families = [
    { family: "inet", dhcp: "dhcp", addressing: ipv4 },
    { family: "inet6", dhcp: "dhcp6", addressing: ipv6 },
  ].filter(({ addressing }) => addressing);

  return families.map(({ family, dhcp, addressing }, index) => {
    const name = index === 0 ? `eth${slot}` : `eth${slot}:${index}`;
    const options = Object.entries({
      hwaddress: mac,
      ...(typeof addressing === "object" && addressing),
      "dns-nameservers": dns?.servers?.join(" "),
      "dns-search": dns?.search?.join(" "),
    }).flatMap(([option, value]) => (value ? `  ${option} ${value}\n` : []));
    return `auto ${name}\niface ${name} ${family} ${addressing === "dhcp" ? dhcp : "static"}\n${options.join("")}`;
  });
}
