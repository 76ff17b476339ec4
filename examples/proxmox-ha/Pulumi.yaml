name: proxmox-ha
description: Three VMs under HA, each on a node of its own
runtime: nodejs
