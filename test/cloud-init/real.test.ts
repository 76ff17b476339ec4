// Our seeds, read by the real cloud-init. No guest boots, so the network tests check what is rendered, not a routing table.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import path from "node:path";
import { describe, test } from "node:test";
import { parse } from "yaml";
import { seedFiles } from "../../provider/cloud-init/files";
import type { Seed, SeedNic } from "../../provider/cloud-init/seed";
import { cloudInitData } from "../../provider/drivers/hypercore/seed";
import { needs } from "../support/needs";
import { ROOTS, runIn } from "./roots";

const ipv4 = { address: "192.0.2.10/24", gateway: "192.0.2.1" };
const ipv6 = { address: "2001:db8::10/64", gateway: "2001:db8::1" };
const outside4 = { address: "192.0.2.10/32", gateway: "198.51.100.1" };
const outside6 = { address: "2001:db8::10/128", gateway: "2001:db8:ff::1" };

const LAYOUTS: Record<string, Pick<SeedNic, "ipv4" | "ipv6">[]> = {
  IPv4: [{ ipv4 }],
  IPv6: [{ ipv6 }],
  "both families": [{ ipv4, ipv6 }],
  "IPv4 by DHCP": [{ ipv4: "dhcp", ipv6 }],
  "IPv6 by DHCP": [{ ipv4, ipv6: "dhcp" }],
  "a link-local gateway": [{ ipv4, ipv6: { ...ipv6, gateway: "fe80::1" } }],
  "a gateway outside the subnet": [{ ipv4: outside4 }],
  "both gateways outside the subnet": [{ ipv4: outside4, ipv6: outside6 }],
  "a second NIC with no gateway": [{ ipv4 }, { ipv4: { address: "203.0.113.10/24" } }],
  "the gateway on the second NIC": [{ ipv4: { address: "203.0.113.10/24" } }, { ipv4, ipv6 }],
};

/** How each renderer says that this is the default gateway. */
const DEFAULT_ROUTE: Record<string, (gateway: string) => string> = {
  eni: (gateway) => `^ +gateway ${gateway}$`,
  netplan: (gateway) => `gateway[46]: "?${gateway}"?$|to: "?default"?\\n +via: "?${gateway}"?$`,
  networkd: (gateway) => `^\\[Route\\]\\nGateway=${gateway}$`,
  sysconfig: (gateway) => `^(GATEWAY|IPV6_DEFAULTGW)=${gateway}$`,
  "network-manager": (gateway) => `^gateway=${gateway}$`,
};

function seedWith(fields: Partial<Seed>): Seed {
  return { instanceId: "steadyvm-aaaa-1", rerun: false, hostname: "web", nics: [], ...fields };
}

const FORMATS: Record<string, (seed: Seed) => string> = {
  yaml: (seed) => seedFiles(seed)["network-config"]!,
  // HyperCore's.
  eni: (seed) => parse(Buffer.from(cloudInitData(seed).metaData, "base64").toString())["network-interfaces"],
};

for (const [release, root] of Object.entries(ROOTS)) {
  describe(`the cloud-init of ${release}`, needs("debian13-root"), () => {
    for (const [format, render] of Object.entries(FORMATS)) {
      test(`each static layout gives a default route through every renderer, from ${format}`, (t) => {
        const files: Record<string, string> = {
          "run.py": readFileSync(path.join(__dirname, "net-convert.py"), "utf8"),
        };
        for (const [name, layout] of Object.entries(LAYOUTS)) {
          const nics = layout.map((nic, slot) => ({ ...nic, slot, mac: `52:54:00:00:00:0${slot}` }));
          files[`cases/${name}.${format}`] = render(seedWith({ nics, dns: { servers: ["192.0.2.53"] } }));
        }
        const rendered = JSON.parse(runIn(t, root(), files, "python3 /run.py"));

        for (const [name, layout] of Object.entries(LAYOUTS)) {
          const statics = layout.flatMap((nic) => [nic.ipv4, nic.ipv6]).filter((each) => typeof each === "object");
          for (const [renderer, pattern] of Object.entries(DEFAULT_ROUTE)) {
            const text: string = rendered[name][renderer];
            const where = `${name}, through ${renderer}:\n${text}`;
            for (const { address, gateway } of statics) {
              assert.ok(text.includes(address.split("/")[0]), where);
              if (gateway) assert.match(text, new RegExp(pattern(gateway), "m"), where);
            }
            // The others reach such a gateway by themselves. HyperCore's format can't ask for it.
            if (format === "yaml" && name.includes("outside") && ["netplan", "networkd"].includes(renderer)) {
              assert.match(text, /(to: "?|Destination=)198\.51\.100\.1\/32/, where);
            }
          }
        }
      });
    }

    test("a rerun keeps the SSH host keys, but a disk from another VM gets new ones", (t) => {
      const userData = "#cloud-config\nbootcmd: ['true']\n";
      const boots = [
        seedWith({ userData }),
        seedWith({ userData, instanceId: "steadyvm-aaaa-2", rerun: true }),
        // Another VM, which has had a rerun, is reimaged from this disk.
        seedWith({ userData, instanceId: "steadyvm-bbbb-2", rerun: true }),
      ];
      const files: Record<string, string> = {
        "etc/cloud/cloud.cfg.d/99-test.cfg": JSON.stringify({
          datasource_list: ["NoCloud"],
          network: { config: "disabled" },
          cloud_init_modules: ["ssh"],
          ssh_genkeytypes: ["ed25519"],
          ssh_quiet_keygen: true,
        }),
      };
      for (const [boot, seed] of boots.entries()) {
        for (const [name, text] of Object.entries(seedFiles(seed))) files[`seeds/${boot}/${name}`] = text;
      }
      const script = `
        for seed in /seeds/*; do
          rm -rf /run/cloud-init /var/lib/cloud/seed /var/lib/cloud/instance
          mkdir -p /var/lib/cloud/seed /run/cloud-init
          cp -r "$seed" /var/lib/cloud/seed/nocloud
          { cloud-init init --local; cloud-init init; } >&2
          echo "$(cat /var/lib/cloud/data/instance-id) $(cut -d' ' -f2 /etc/ssh/ssh_host_ed25519_key.pub)"
        done`;
      const seen = runIn(t, root(), files, script)
        .trim()
        .split("\n")
        .map((line) => line.split(" "));
      assert.deepEqual(
        seen.map(([id]) => id),
        boots.map(({ instanceId }) => instanceId),
      );
      const [first, rerun, other] = seen.map(([, key]) => key);
      assert.match(first, /^AAAA/);
      assert.equal(rerun, first);
      assert.notEqual(other, first);
    });
  });
}
