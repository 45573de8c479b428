# scripts/package.sh runs nfpm with this file, in the folder where it has laid out the files.
name: spot-agent
version: ${VERSION}
arch: ${ARCH}
section: admin
maintainer: spot-agent
description: |-
  Saves a Spot VM's work when the VM is preempted
  Sees the preemption notice of Compute Engine, holds the shutdown back, and
  runs a list of handlers that checkpoint, drain and flush before the deadline.
recommends: [systemd, dbus]
suggests: [criu]
contents:
  - src: usr/
    dst: /usr
  - src: config.yaml
    dst: /etc/spot-agent/config.yaml
    type: config|noreplace
  - dst: /etc/spot-agent
    type: dir
  - dst: /etc/spot-agent/conf.d
    type: dir
scripts:
  preinstall: scripts/preinstall
  postinstall: scripts/postinstall
  preremove: scripts/preremove
  postremove: scripts/postremove
