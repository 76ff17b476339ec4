import { createRouter } from "./router";
import { accessRoutes } from "./routes/access";
import { agentRoutes } from "./routes/agent";
import { backupRoutes } from "./routes/backup";
import { cloneRoutes } from "./routes/clone";
import { cloudInitRoutes } from "./routes/cloud-init";
import { clusterRoutes } from "./routes/cluster";
import { configRoutes } from "./routes/config";
import { diskRoutes } from "./routes/disks";
import { firewallRoutes } from "./routes/firewall";
import { haRoutes } from "./routes/ha";
import { haGroupRoutes } from "./routes/ha-groups";
import { haRuleRoutes } from "./routes/ha-rules";
import { hardwareRoutes } from "./routes/hardware";
import { mappingRoutes } from "./routes/mappings";
import { poolRoutes } from "./routes/pools";
import { powerRoutes } from "./routes/power";
import { snapshotRoutes } from "./routes/snapshots";
import { storageRoutes } from "./routes/storage";
import { taskRoutes } from "./routes/tasks";
import { tokenRoutes } from "./routes/tokens";
import { transferRoutes } from "./routes/transfers";
import { vmRoutes } from "./routes/vms";

export const findRoute = createRouter([
  ...accessRoutes,
  ...agentRoutes,
  ...backupRoutes,
  ...cloneRoutes,
  ...cloudInitRoutes,
  ...clusterRoutes,
  ...configRoutes,
  ...diskRoutes,
  ...firewallRoutes,
  ...haGroupRoutes,
  ...haRoutes,
  ...haRuleRoutes,
  ...hardwareRoutes,
  ...mappingRoutes,
  ...poolRoutes,
  ...powerRoutes,
  ...snapshotRoutes,
  ...storageRoutes,
  ...taskRoutes,
  ...tokenRoutes,
  ...transferRoutes,
  ...vmRoutes,
]);
