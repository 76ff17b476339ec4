"""Takes a VM through its life with proxmoxer. Arguments: host:port, a CA file, and the login as JSON."""

import json
import sys
import time

from proxmoxer import ProxmoxAPI

host, ca_file, login = sys.argv[1:]
proxmox = ProxmoxAPI(host, verify_ssl=ca_file, **json.loads(login))
node = proxmox.nodes(proxmox.nodes.get()[0]["node"])


def finish(upid):
    while (status := node.tasks(upid).status.get())["status"] == "running":
        time.sleep(0.01)
    assert status["exitstatus"] == "OK", status


template = next(vm for vm in proxmox.cluster.resources.get(type="vm") if vm["template"])
vmid = proxmox.cluster.nextid.get()
finish(node.qemu(template["vmid"]).clone.post(newid=vmid, name="from-python"))
vm = node.qemu(vmid)
vm.config.put(cores=3, memory=2048)
finish(vm.status.start.post())
finish(vm.status.shutdown.post())
finish(vm.delete(purge=1))
