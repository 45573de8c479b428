# Python training loop: save at the end of the current step.
# The program must catch SIGUSR1, or it dies of it. /usr/share/spot-agent/train.py is a whole one:
#   asked = []
#   signal.signal(signal.SIGUSR1, lambda *_: asked.append(True))
# After each step, if asked, it saves under a temporary name and renames that. At its start it loads
# that file, if there is one. So start it and resume it alike:
#   spot-agent restore && python3 train.py

handlers:
  - name: python
    type: checkpoint
    signal: SIGUSR1
    # EDIT: your script's name, at the end. Before it come Python, its options and a folder.
    process: {match: '^\S*python[^ /]*( -[^cm ]+| -[^cm ]*[XW] ?\S+)* (\S*/)?train\.py( |$)'}
    path: /srv/train  # EDIT: where it saves, here and below
    watch: /srv/train/checkpoint.json  # confirms the ask, and finds the saves that the job makes by itself
    every: 10m  # a VM can also fail with no notice
    upload: gs://my-bucket/python  # EDIT: your bucket, and a prefix for this job alone
    restore: true
