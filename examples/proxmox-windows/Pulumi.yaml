name: proxmox-windows
description: Windows 11, installed from an ISO
runtime: nodejs
