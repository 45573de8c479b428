# Slurm: take no more jobs on this node, and put its jobs back in the queue.
# Each job gets SIGTERM, on which it can save. The node's name must be its short host name.

handlers:
  - name: slurm
    type: drain
    command: scontrol update NodeName="$(hostname -s)" State=DRAIN Reason=spot-agent
    resume: scontrol update NodeName="$(hostname -s)" State=RESUME
    timeout: 5s

  - name: slurm-jobs
    type: drain
    after: slurm
    reserve: 10s
    command: squeue --noheader --nodelist=localhost --format=%A | xargs -r scontrol requeue
    until:
      command: [squeue, --noheader, --nodelist=localhost]
      output: ^$
