import { isIP } from "node:net";
import { BUSES, NIC } from "./devices";
import { HOST_PCI, HOST_USB } from "./hardware";
import type { ProxmoxVersion } from "./options";
import { FLAG, integer, oneOf, parseProperties, type Schema, type Spec, splitList, TEXT, type Values } from "./schema";

const CPU_FLAGS = {
  "8.4": "pcid, spec-ctrl, ibpb, ssbd, virt-ssbd, amd-ssbd, amd-no-ssb, pdpe1gb, md-clear, hv-tlbflush, hv-evmcs, aes",
  "9.2":
    "aes, amd-no-ssb, amd-ssbd, hv-evmcs, hv-tlbflush, ibpb, md-clear, nested-virt, pcid, pdpe1gb, spec-ctrl, ssbd, virt-ssbd",
};
const CPU_MODELS =
  /^(host|max|486|athlon|phenom|core2?duo|pentium[23]?|(kvm|qemu)(32|64)|x86-64-v(2|2-AES|3|4)|(Broadwell|Cascadelake|ClearwaterForest|Conroe|Cooperlake|EPYC|GraniteRapids|Haswell|Icelake|IvyBridge|KnightsMill|Nehalem|Opteron_G\d|Penryn|SandyBridge|SapphireRapids|SierraForest|Skylake|Westmere)(-.+)?|custom-.+)$/;

const CPU: Schema = {
  cputype: { unnamed: true },
  flags: TEXT,
  hidden: FLAG,
  "hv-vendor-id": TEXT,
  "phys-bits": TEXT,
  "guest-phys-bits": integer(32, 64),
  "reported-model": TEXT,
};

function cpuProblem(text: string, version: ProxmoxVersion): string | undefined {
  const { cputype, flags } = parseProperties(text, CPU);
  if (!cputype) return "CPU is missing cputype";
  if (!CPU_MODELS.test(cputype)) return `Built-in cputype '${cputype}' is not defined (missing 'custom-' prefix?)`;
  const allowed = splitList(CPU_FLAGS[version]);
  if (splitList(flags).every((flag) => /^[+-]/.test(flag) && allowed.includes(flag.slice(1)))) return undefined;
  return `VM-specific CPU flags must be a subset of: ${CPU_FLAGS[version]}`;
}

const checked = (valid: (value: string) => boolean, problem: string): Spec => ({
  format: (value) => (valid(value) ? undefined : problem),
});

function isCidr(text: string, family: 4 | 6): boolean {
  const [, address = "", prefix] = /^(.+)\/(\d+)$/.exec(text) ?? [];
  return isIP(address) === family && Number(prefix) <= (family === 4 ? 32 : 128);
}

const isDnsName = (name: string): boolean => name.split(".").every((label) => /^(?!-)[a-z\d-]+(?<!-)$/i.test(label));
export const DNS_NAME = checked(isDnsName, "value does not look like a valid DNS name");

export const IP_CONFIG: Schema = {
  ip: checked((ip) => ip === "dhcp" || isCidr(ip, 4), "value does not look like a valid ipv4 network configuration"),
  ip6: checked(
    (ip) => ip === "dhcp" || ip === "auto" || isCidr(ip, 6),
    "value does not look like a valid ipv6 network configuration",
  ),
  gw: { ...checked((ip) => isIP(ip) === 4, "value does not look like a valid IPv4 address"), requires: "ip" },
  gw6: { ...checked((ip) => isIP(ip) === 6, "value does not look like a valid IPv6 address"), requires: "ip6" },
};

const AGENT: Schema = {
  enabled: { ...FLAG, unnamed: true, required: true },
  "freeze-fs": { ...FLAG, since9: true },
  "freeze-fs-on-backup": FLAG,
  fstrim_cloned_disks: FLAG,
  type: oneOf("virtio isa"),
};

export const CUSTOM_CLOUD_INIT: Schema = { user: TEXT, network: TEXT, meta: TEXT, vendor: TEXT };
const MEMORY: Schema = { current: { ...integer(16), unnamed: true, required: true } };

function numbered(prefix: string, count: number, spec: Spec): Schema {
  return Object.fromEntries(Array.from({ length: count }, (_, index) => [`${prefix}${index}`, spec]));
}

const each = (keys: string, spec: Spec): Schema => Object.fromEntries(splitList(keys).map((key) => [key, spec]));

export const DRIVES: Schema = Object.fromEntries(
  Object.entries(BUSES).flatMap(([bus, [slots, keys]]) => Object.entries(numbered(bus, slots, { keys }))),
);
export const UNUSED = numbered("unused", 256, TEXT);

/** Every key of a VM's configuration. */
export const VM_CONFIG: Schema = {
  ...each("acpi autostart ciupgrade freeze keephugepages kvm localtime numa onboot protection reboot tablet", FLAG),
  ...each("tdf template", FLAG),
  ...each("affinity amd-sev args audio0 bootdisk cipassword ciuser hookscript ivshmem keyboard rng0", TEXT),
  ...each("searchdomain spice_enhancements startdate vmstatestorage watchdog", TEXT),
  ...each("cores smp sockets vcpus", integer(1)),
  ...DRIVES,
  ...UNUSED,
  ...numbered("net", 32, { keys: NIC }),
  ...numbered("ipconfig", 32, { keys: IP_CONFIG }),
  ...numbered("serial", 4, { pattern: /^(\/dev\/.+|socket)$/ }),
  ...numbered("hostpci", 16, { keys: HOST_PCI }),
  ...numbered("numa", 8, TEXT),
  ...numbered("parallel", 3, TEXT),
  ...numbered("usb", 14, { keys: HOST_USB }),
  ...numbered("virtiofs", 10, TEXT),
  agent: { keys: AGENT },
  "allow-ksm": { ...FLAG, since9: true },
  arch: oneOf("x86_64 aarch64"),
  balloon: integer(0),
  bios: oneOf("seabios ovmf"),
  boot: { keys: { legacy: { unnamed: true, pattern: /^[acdn]{1,4}$/ }, order: TEXT } },
  cdrom: TEXT,
  cicustom: { keys: CUSTOM_CLOUD_INIT },
  citype: oneOf("configdrive2 nocloud opennebula"),
  cpu: { keys: CPU, format: cpuProblem },
  cpulimit: { type: "number", min: 0, max: 128 },
  cpuunits: integer(1, 262144),
  description: { maxLength: 8192 },
  hotplug: checked(
    (list) =>
      /^[01]$/.test(list) || splitList(list).every((item) => /^(network|disk|cpu|memory|usb|cloudinit)$/.test(item)),
    "unable to parse hotplug option",
  ),
  hugepages: oneOf("any 2 1024"),
  "intel-tdx": { since9: true },
  lock: oneOf("backup clone create migrate rollback snapshot snapshot-delete suspending suspended"),
  machine: {
    keys: {
      type: { unnamed: true, pattern: /^(pc|q35|virt|(pc(-i440fx|-q35)?|virt)-\d+(\.\d+)+(\+pve\d+)?(\.pxe)?)$/ },
      viommu: oneOf("intel virtio"),
      "aw-bits": { ...integer(32, 64), since9: true },
      ...each("enable-s3 enable-s4", FLAG),
    },
  },
  memory: { keys: MEMORY },
  migrate_downtime: { type: "number", min: 0 },
  migrate_speed: integer(0),
  name: DNS_NAME,
  nameserver: checked(
    (list) => splitList(list).every((item) => isIP(item) > 0 || isDnsName(item)),
    "value does not look like a valid address",
  ),
  ostype: oneOf("other wxp w2k w2k3 w2k8 wvista win7 win8 win10 win11 l24 l26 solaris"),
  scsihw: oneOf("lsi lsi53c810 virtio-scsi-pci virtio-scsi-single megasas pvscsi"),
  shares: integer(0, 50000),
  smbios1: {
    maxLength: 512,
    keys: {
      ...each("family manufacturer product serial sku version", { pattern: /^[A-Za-z\d+/]+={0,2}$/ }),
      uuid: { pattern: /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i },
      base64: FLAG,
    },
  },
  sshkeys: { format: (keys) => (/^[-%\w.!~*'()]*$/.test(keys) ? undefined : `invalid urlencoded string: ${keys}`) },
  startup: checked(
    (text) => text.split(",").every((part) => /^((order|up|down)=)?\d+$/.test(part)),
    "unable to parse startup options",
  ),
  tags: {
    ...checked((tags) => splitList(tags).every((tag) => /^\w[-\w+.]*$/.test(tag)), "invalid characters in tag"),
    list: true,
  },
  vga: {
    keys: {
      type: {
        ...oneOf("cirrus qxl qxl2 qxl3 qxl4 none serial0 serial1 serial2 serial3 std virtio virtio-gl vmware"),
        unnamed: true,
      },
      memory: integer(4, 512),
      clipboard: oneOf("vnc"),
    },
  },
  vmgenid: { pattern: /^([\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|[01])$/i },
};

export const CLOUD_INIT_KEYS = splitList("cicustom cipassword citype ciupgrade ciuser nameserver searchdomain sshkeys");
export const isCloudInitKey = (key: string): boolean => CLOUD_INIT_KEYS.includes(key) || /^ipconfig\d+$/.test(key);

export const memoryMib = (config: Values): number => Number(parseProperties(config.memory, MEMORY).current ?? 512);
export const maxCpus = (config: Values): number => Number(config.sockets ?? 1) * Number(config.cores ?? 1);
export const agentEnabled = (config: Values): boolean => parseProperties(config.agent, AGENT).enabled === "1";

/** As a read returns it: integers and booleans become numbers, and the password is masked. */
export function readValue(key: string, value: string): string | number {
  if (key === "cipassword") return "**********";
  const type = VM_CONFIG[key]?.type;
  return type === "integer" || type === "boolean" ? Number(value) : value;
}

/** Pluggable memory is 1024 MiB and then modules: 32 of 512 MiB, 32 of twice that, and so on. */
export function memoryModules(wanted: number): { total: number; last: number } {
  let [total, last] = [1024, 512];
  for (let count = 0; total < wanted; count++) {
    last = 512 * 2 ** Math.floor(count / 32);
    total += last;
  }
  return { total, last };
}
