# Hugging Face Trainer: finish the step, save and exit.
# The Trainer saves on SIGTERM only with enable_jit_checkpoint, and waits 3 s before it does:
#   TrainingArguments(output_dir=folder, enable_jit_checkpoint=True, save_steps=1000)
#   trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))
# That takes the newest folder even if it is half written, but a restore leaves no such folder.
# /usr/share/spot-agent/huggingface/train.py is a whole program. Start it and resume it alike:
#   spot-agent restore && python3 train.py

handlers:
  - name: huggingface
    type: checkpoint
    signal: SIGTERM
    # EDIT: your script's name, at the end. Before it come Python, its options and a folder.
    process: {match: '^\S*python[^ /]*( -[^cm ]+| -[^cm ]*[XW] ?\S+)* (\S*/)?train\.py( |$)'}
    until:
      file: &huggingface-save /srv/huggingface/checkpoint-*/trainer_state.json  # EDIT: output_dir, here and below
      exit: true
    path: /srv/huggingface
    watch: *huggingface-save  # finds each save of save_steps, for a VM that fails with no notice
    upload: gs://my-bucket/huggingface  # EDIT: your bucket, and a prefix for this job alone
    restore: true
    # Without a resume, a rehearsal leaves the job stopped. This starts the units with "train" in their names that were asked:
    # resume: printf '%s\n' $SPOT_UNITS | grep train | xargs -rd '\n' systemctl start
