# A job that carries on wherever its VM is recreated. All that one VM leaves to
# the next is in the bucket. See docs/reference/checkpoints.md.
handlers:
  - name: job
    type: checkpoint
    signal: SIGUSR1
    process: {pidfile: /var/lib/job/pid}
    until: {file: /var/lib/job/checkpoint/progress}
    optional: true
    path: /var/lib/job/checkpoint
    upload: gs://my-bucket/job
    restore: true
    every: 10m
