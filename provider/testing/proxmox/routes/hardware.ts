import { GIB, HOST_DISK_GIB, type HostDisk, type HostPciDevice, type HostUsbDevice } from "../options";
import { needs, type Route } from "../router";
import { FLAG, LIST, oneOf, splitList } from "../schema";
import { forbidden } from "../errors";
import type { Row } from "../status";

function diskRow({ path, sizeGib = HOST_DISK_GIB, serial = "unknown", used }: HostDisk, index: number): Row {
  const byId = path.startsWith("/dev/disk/by-id/");
  return {
    devpath: byId ? `/dev/sd${String.fromCharCode("b".charCodeAt(0) + index)}` : path,
    by_id_link: byId ? path : undefined,
    size: sizeGib * GIB,
    serial,
    used,
    vendor: "unknown",
    model: "unknown",
    wwn: "unknown",
    type: "hdd",
    health: "UNKNOWN",
    wearout: "N/A",
    rpm: -1,
    gpt: 0,
    osdid: -1,
    "osdid-list": null,
  };
}

function pciRow({ address, id, iommuGroup = -1, class: kind = "0x030000" }: HostPciDevice): Row & { class: string } {
  const [vendor, device] = id.split(":");
  return { id: address, class: kind, vendor: `0x${vendor}`, device: `0x${device}`, iommugroup: iommuGroup };
}

function usbRow({ id, port }: HostUsbDevice, index: number): Row {
  const [vendid, prodid] = id.split(":");
  const [bus, usbpath = ""] = port.split("-");
  const hops = usbpath.split(".").map(Number);
  const place = { busnum: Number(bus), usbpath, level: hops.length, port: (hops.at(-1) ?? 1) - 1, devnum: index + 2 };
  return { vendid, prodid, ...place, class: 0, speed: "480" };
}

export const hardwareRoutes: Route[] = [
  {
    on: "GET /nodes/{node}/disks/list",
    params: { "include-partitions": FLAG, skipsmart: FLAG, type: oneOf("unused journal_disks") },
    allow({ caller, node }) {
      if (!caller.may("/", "Sys.Audit") && !caller.may(`/nodes/${node}`, "Sys.Audit")) forbidden();
    },
    handle: ({ cluster, node, params: { type } }) =>
      cluster
        .node(node)
        .disks.map(diskRow)
        .filter(({ used }) => !type || !used),
  },
  {
    on: "GET /nodes/{node}/hardware/pci",
    params: { "pci-class-blacklist": LIST, verbose: FLAG },
    allow: needs("/", "Sys.Audit", "Sys.Modify"),
    handle({ cluster, node, params }) {
      const hidden = splitList(params["pci-class-blacklist"] ?? "05;06;0b");
      const rows = cluster.node(node).pci.map(pciRow);
      return rows.filter((row) => !hidden.some((kind) => row.class.startsWith(`0x${kind}`)));
    },
  },
  {
    // Unlike the other two, it is closed to a login that may only read.
    on: "GET /nodes/{node}/hardware/usb",
    allow: needs("/", "Sys.Modify"),
    handle: ({ cluster, node }) => cluster.node(node).usb.map(usbRow),
  },
];
