# SQLite: save the database as it stands at one moment, while its program goes on writing.
# SQLite recovers from that as from a power cut, in WAL and in rollback mode. It needs no ask, but what
# is committed after that moment stays behind. Start the program and resume it alike:
#   spot-agent restore && your-program

handlers:
  - name: sqlite
    type: checkpoint
    path: /srv/sqlite  # EDIT: the database's folder, or its file, which takes its -wal or -journal along
    every: 1m  # a VM can also fail with no notice
    upload: gs://my-bucket/sqlite  # EDIT: your bucket, and a prefix for this job alone
    restore: true
