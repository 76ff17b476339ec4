name: libvirt-profiles
description: Control-plane VMs from size profiles, on several hosts
runtime: nodejs
