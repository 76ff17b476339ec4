import type { ProxmoxVersion } from "./options";
import { splitList } from "./schema";

/** The roles that every installation has, with their privileges. */
export function builtInRoles(version: ProxmoxVersion): Map<string, string[]> {
  const agent = (names: string): string =>
    version === "9.2"
      ? splitList(names)
          .map((name) => `VM.GuestAgent.${name}`)
          .join(" ")
      : "";
  const vmUser = `VM.Audit VM.Backup VM.Config.CDROM VM.Config.Cloudinit VM.Console VM.PowerMgmt
    ${agent("Audit FileRead FileSystemMgmt FileWrite")}`;
  const vmAdmin = `${vmUser} VM.Allocate VM.Clone VM.Config.CPU VM.Config.Disk VM.Config.HWType VM.Config.Memory
    VM.Config.Network VM.Config.Options VM.Migrate VM.Snapshot VM.Snapshot.Rollback ${agent("Unrestricted")}
    ${version === "9.2" ? "VM.Replicate" : "VM.Monitor"}`;
  const parts = {
    PVEDatastoreAdmin: "Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate Datastore.Audit",
    PVEMappingUser: "Mapping.Audit Mapping.Use",
    PVEPoolAdmin: "Pool.Allocate Pool.Audit",
    PVESDNAdmin: "SDN.Allocate SDN.Audit SDN.Use",
    PVESysAdmin: "Sys.Audit Sys.Console Sys.Syslog",
    PVEUserAdmin: "Group.Allocate Realm.AllocateUser User.Modify",
    PVEVMAdmin: vmAdmin,
  };
  const admin = Object.values(parts).join(" ");
  const roles = {
    ...parts,
    Administrator: `${admin} Mapping.Modify Permissions.Modify Realm.Allocate Sys.AccessNetwork Sys.Incoming
      Sys.Modify Sys.PowerMgmt`,
    NoAccess: "",
    PVEAdmin: admin,
    PVEAuditor: `Datastore.Audit Mapping.Audit Pool.Audit SDN.Audit Sys.Audit VM.Audit ${agent("Audit")}`,
    PVEDatastoreUser: "Datastore.AllocateSpace Datastore.Audit",
    PVEMappingAdmin: "Mapping.Audit Mapping.Modify Mapping.Use",
    PVEPoolUser: "Pool.Audit",
    PVESDNUser: "SDN.Audit SDN.Use",
    PVETemplateUser: "VM.Audit VM.Clone",
    PVEVMUser: vmUser,
  };
  return new Map(Object.entries(roles).map(([role, privileges]) => [role, splitList(privileges).sort()]));
}
