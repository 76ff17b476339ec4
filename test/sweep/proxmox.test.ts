import { proxmoxSite } from "../sites/proxmox";
import { sweepShare } from "./share";

sweepShare("simulated Proxmox VE", () => proxmoxSite("9.2"), { cases: 40, histories: 8 });
