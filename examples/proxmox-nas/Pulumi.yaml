name: proxmox-nas
description: A NAS that owns whole disks of its node
runtime: nodejs
