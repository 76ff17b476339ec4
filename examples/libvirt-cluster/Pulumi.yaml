name: libvirt-cluster
description: A cluster from a cloud image, and an inventory of it
runtime: nodejs
