# torchrun with torch.distributed.checkpoint: every rank saves its shard at the end of one step.
# Each rank must catch SIGUSR1, or it dies of it. The ranks agree on the step with an all_reduce, and
# save into a new folder. All must run on this VM, since it uploads only the shards on its own disk.
# /usr/share/spot-agent/torchrun/train.py is a whole program. Start it and resume it alike:
#   spot-agent restore && torchrun --nproc-per-node 2 train.py

handlers:
  - name: torchrun
    type: checkpoint
    signal: SIGUSR1  # to each rank, and not to torchrun
    # EDIT: your script's name, at the end. Before it come Python, its options and a folder.
    process: {match: '^\S*python[^ /]*( -[^cm ]+| -[^cm ]*[XW] ?\S+)* (\S*/)?train\.py( |$)'}
    path: /srv/torchrun  # EDIT: where it saves, here and below
    # Rank 0 writes this once every shard is whole. It confirms the ask, and finds the saves that the job makes by itself.
    watch: /srv/torchrun/step-*/.metadata
    every: 10m  # a VM can also fail with no notice
    upload: gs://my-bucket/torchrun  # EDIT: your bucket, and a prefix for this job alone
    restore: true
