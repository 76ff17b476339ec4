// Usage: npm run test:host -- PLATFORM [--fingerprint TEXT] [--storage NAME] [--network NAME]
// The contract suite against a hypervisor of your own, whose address and login come from the environment.
import { randomUUID } from "node:crypto";
import { parseArgs } from "node:util";
import { PLATFORMS } from "../../provider/drivers";
import { type OwnHost, ownSite } from "../sites/own";
import { contractSuite } from "./suite";

const text = { type: "string" } as const;
const { values, positionals } = parseArgs({
  options: { fingerprint: text, storage: text, network: text },
  allowPositionals: true,
});
const platform = PLATFORMS.find(({ name }) => name === positionals[0])?.name as OwnHost["platform"] | undefined;
const name = `steadyvm-test-${randomUUID().slice(0, 8)}`;

if (platform) contractSuite(`your ${platform} host`, () => ownSite({ platform, ...values }, name), { ownHost: name });
else {
  console.error(`Name the platform: ${PLATFORMS.map(({ name }) => name).join(", ")}.`);
  process.exitCode = 2;
}
