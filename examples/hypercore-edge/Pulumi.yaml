name: hypercore-edge
description: The same two VMs on the HyperCore cluster of every site
runtime: nodejs
