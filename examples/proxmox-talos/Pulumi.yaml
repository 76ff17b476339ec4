name: proxmox-talos
description: A Talos template, and an API token for Kubernetes' cloud controller manager
runtime: nodejs
