# PyTorch Lightning: finish the batch, save and exit.
# The first callback saves on SIGTERM, and the second for a VM that fails with no notice:
#   callbacks=[OnExceptionCheckpoint(folder), ModelCheckpoint(folder, every_n_train_steps=1000, save_last=True)]
#   trainer.fit(model, loader, ckpt_path="last")
# /usr/share/spot-agent/lightning/train.py is a whole program. Start it and resume it alike:
#   spot-agent restore && python3 train.py

handlers:
  - name: lightning
    type: checkpoint
    signal: SIGTERM
    # EDIT: your script's name, at the end. Before it come Python, its options and a folder.
    process: {match: '^\S*python[^ /]*( -[^cm ]+| -[^cm ]*[XW] ?\S+)* (\S*/)?train\.py( |$)'}
    until:
      file: /srv/lightning/on_exception.ckpt  # EDIT: the callbacks' folder, here and below
      exit: true
    path: /srv/lightning
    watch: /srv/lightning/last*.ckpt  # finds each save of ModelCheckpoint
    upload: gs://my-bucket/lightning  # EDIT: your bucket, and a prefix for this job alone
    restore: true
    # Without a resume, a rehearsal leaves the job stopped. This starts the units with "train" in their names that were asked:
    # resume: printf '%s\n' $SPOT_UNITS | grep train | xargs -rd '\n' systemctl start
