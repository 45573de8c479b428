# journald: get every line so far onto the disk, after the other handlers.
# The journal is kept only if /var/log/journal exists, and it goes with the disk.

handlers:
  - name: journald
    type: flush
    command: [journalctl, --sync]
    paths: [/var/log/journal]
