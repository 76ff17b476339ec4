import { contractSuite } from "../contract/suite";
import { toySite } from "./site";

contractSuite("a toy platform", toySite);
