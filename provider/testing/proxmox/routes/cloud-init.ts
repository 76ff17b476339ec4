import { CLOUD_INIT_KEYS } from "../config-schema";
import { buildCloudInitDrive } from "../pending";
import { onVm, QEMU, type Route } from "../router";
import { readConfig } from "./config";

export const cloudInitRoutes: Route[] = [
  {
    // Like the real one, it misses edits to `ipconfigN` and `name`.
    on: `GET ${QEMU}/cloudinit`,
    allow: onVm("VM.Audit"),
    handle({ cluster, node, vmid }) {
      const vm = cluster.vm(node, vmid);
      const [built, wanted] = [readConfig(vm.cloudInitDrive ?? vm.config), readConfig(vm.config)];
      return CLOUD_INIT_KEYS.filter((key) => key in built || key in wanted).map((key) => ({
        key,
        value: built[key],
        pending: wanted[key] === built[key] ? undefined : wanted[key],
        delete: key in wanted ? undefined : 1,
      }));
    },
  },
  {
    on: `PUT ${QEMU}/cloudinit`,
    allow: onVm("VM.Config.Cloudinit"),
    handle: ({ cluster, node, vmid }) =>
      cluster.lockVm(cluster.inline, vmid, () => {
        const vm = cluster.vm(node, vmid);
        vm.checkUnlocked();
        buildCloudInitDrive(vm);
      }),
  },
];
