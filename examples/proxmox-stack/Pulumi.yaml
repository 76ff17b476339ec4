name: proxmox-stack
description: A named stack of linked clones, and their addresses
runtime: nodejs
