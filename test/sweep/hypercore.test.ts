import { hypercoreSite } from "../sites/hypercore";
import { sweepShare } from "./share";

sweepShare("simulated HyperCore", () => hypercoreSite("strict"), { cases: 40, histories: 8 });
