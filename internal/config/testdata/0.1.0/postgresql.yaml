# PostgreSQL: shut down cleanly, so that the next start needs no recovery.
# Open transactions are rolled back. If the last checkpoint takes too long in a
# rehearsal, lower max_wal_size.

handlers:
  - name: postgresql
    type: checkpoint
    signal: SIGINT             # the fast mode; SIGTERM would wait for every client
    process: {name: postgres}  # every cluster; for one, {pidfile: DATA/postmaster.pid}
    until: {exit: true}
    resume: [systemctl, start, postgresql]
