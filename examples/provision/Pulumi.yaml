name: provision
description: Provisions a guest over SSH, and again after each reimage
runtime: nodejs
