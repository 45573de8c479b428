# Disks: sync every writable filesystem, after the other handlers.

handlers:
  - name: disks
    type: flush
