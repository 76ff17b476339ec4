name: proxmox-home-automation
description: A home-automation appliance with its radio on USB
runtime: nodejs
