import { hypercoreSite } from "../sites/hypercore";
import { proxmoxSite } from "../sites/proxmox";
import { contractSuite } from "./suite";

for (const version of ["8.4", "9.2"] as const)
  contractSuite(`simulated Proxmox VE ${version}`, () => proxmoxSite(version));
for (const preset of ["lenient", "strict"] as const)
  contractSuite(`simulated HyperCore, ${preset}`, () => hypercoreSite(preset));
