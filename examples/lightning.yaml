# PyTorch Lightning: finish the batch, save and exit.
# Lightning saves only if the Trainer has this callback:
#   callbacks=[OnExceptionCheckpoint("/srv/train")]
# Once the file exists, resume with trainer.fit(..., ckpt_path="/srv/train/on_exception.ckpt").

handlers:
  - name: lightning
    type: checkpoint
    signal: SIGTERM
    # EDIT: your script's name, at the end. Before it come Python, its options and a folder.
    process: {match: '^\S*python[^ /]*( -[^cm ]+| -[^cm ]*[XW] ?\S+)* (\S*/)?train\.py( |$)'}
    until:
      file: /srv/train/on_exception.ckpt  # EDIT: the callback's folder
      exit: true
    # Without a resume, a rehearsal leaves the job stopped. This starts the units with "train" in their names that were asked:
    # resume: printf '%s\n' $SPOT_UNITS | grep train | xargs -rd '\n' systemctl start
