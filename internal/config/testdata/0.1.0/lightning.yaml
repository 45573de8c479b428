# PyTorch Lightning: finish the batch, save and exit.
# Lightning saves only if the Trainer has this callback:
#   callbacks=[OnExceptionCheckpoint("/srv/train")]
# Once the file exists, resume with trainer.fit(..., ckpt_path="/srv/train/on_exception.ckpt").

handlers:
  - name: lightning
    type: checkpoint
    signal: SIGTERM
    process: {match: '^\S*python.*[ /]train\.py( |$)'}  # EDIT: your script. Its data loaders are left alone
    until:
      file: /srv/train/on_exception.ckpt                # EDIT: the callback's folder
      exit: true
    # resume: [systemctl, start, train]  # without one, a rehearsal leaves the job stopped
