name: coreos
description: Fedora CoreOS or Flatcar, configured by Ignition
runtime: nodejs
