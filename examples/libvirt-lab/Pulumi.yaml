name: libvirt-lab
description: A lab with its own network, pool and reserved addresses
runtime: nodejs
