import { createRouter } from "./router";
import { accessRoutes } from "./routes/access";
import { agentRoutes } from "./routes/agent";
import { cloneRoutes } from "./routes/clone";
import { cloudInitRoutes } from "./routes/cloud-init";
import { clusterRoutes } from "./routes/cluster";
import { configRoutes } from "./routes/config";
import { diskRoutes } from "./routes/disks";
import { haRoutes } from "./routes/ha";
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
  ...cloneRoutes,
  ...cloudInitRoutes,
  ...clusterRoutes,
  ...configRoutes,
  ...diskRoutes,
  ...haRoutes,
  ...poolRoutes,
  ...powerRoutes,
  ...snapshotRoutes,
  ...storageRoutes,
  ...taskRoutes,
  ...tokenRoutes,
  ...transferRoutes,
  ...vmRoutes,
]);
