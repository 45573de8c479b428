# Slurm: take no more jobs on this node, and put its jobs back in the queue.
# Each job gets SIGTERM, on which it can save. The node's name must be its short host name.
# A node that an admin has drained keeps their Reason, and is not resumed.

handlers:
  - name: slurm
    type: drain
    command: |
      scontrol show node "$(hostname -s)" | grep -Eq '^ *State=(DOWN|[^ ]*[+](DRAIN|FAIL))' ||
        scontrol update NodeName="$(hostname -s)" State=DRAIN Reason=spot-agent
    resume: |
      node=$(scontrol show node "$(hostname -s)") || exit
      case $node in *" Reason=spot-agent "*) scontrol update NodeName="$(hostname -s)" State=RESUME; esac
    timeout: 5s

  - name: slurm-jobs
    type: drain
    after: slurm
    reserve: 10s
    command: squeue --noheader --nodelist=localhost --format=%A | xargs -r scontrol requeue
    until:
      command: [squeue, --noheader, --nodelist=localhost]
      output: ^$
