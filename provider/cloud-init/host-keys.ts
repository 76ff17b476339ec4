import { shellQuote } from "../transport/ssh/quote";

/**
 * Vendor-data that stops cloud-init from making new SSH host keys for a new instance id. User-data can overrule it.
 *
 * A plain `ssh_deletekeys: false` won't do. The seed stays when the VM is reimaged, and the new disk would then keep the
 * keys of its template. So the guest first checks that its disk has booted with an earlier seed of this VM.
 */
export function keepHostKeys(instanceId: string): string {
  const instances = "/var/lib/cloud/instances";
  return `#cloud-boothook
#!/bin/sh
for earlier in ${instances}/${shellQuote(instanceId.replace(/\d+$/, ""))}*; do
  if [ -e "$earlier/sem/config_ssh" ]; then
    echo 'ssh_deletekeys: false' >>/run/cloud-init/cloud.cfg
    break
  fi
done
`;
}
