import { cloudInitFiles } from "../cloud-init-files";
import { CLOUD_INIT_KEYS } from "../config-schema";
import { buildCloudInitDrive } from "../pending";
import { onVm, QEMU, type Route } from "../router";
import { oneOf, required } from "../schema";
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
    // Like the real one, it ignores `cicustom`.
    on: `GET ${QEMU}/cloudinit/dump`,
    params: { type: required(oneOf("user network meta")) },
    allow: onVm("VM.Audit"),
    handle({ cluster, node, vmid, params: { type } }) {
      const vm = cluster.vm(node, vmid);
      const { user, network, meta } = cloudInitFiles(cluster, vm, { ...vm.config, cicustom: "" });
      return type === "user" ? user : type === "network" ? network : meta;
    },
  },
  {
    on: `PUT ${QEMU}/cloudinit`,
    allow: onVm("VM.Config.Cloudinit"),
    handle: ({ cluster, node, vmid }) =>
      cluster.lockVm(cluster.inline, vmid, () => {
        const vm = cluster.vm(node, vmid);
        vm.checkUnlocked();
        cloudInitFiles(cluster, vm, vm.config);
        buildCloudInitDrive(vm);
      }),
  },
];
