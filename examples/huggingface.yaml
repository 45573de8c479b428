# Hugging Face Trainer: finish the step, save and exit.
# The Trainer saves only with this argument, and waits 3 s before it does:
#   TrainingArguments(output_dir="/srv/train", enable_jit_checkpoint=True)
# Resume with trainer.train(resume_from_checkpoint=True). That takes the newest folder even
# if it is partial, so first remove any that holds checkpoint-is-incomplete.txt.

handlers:
  - name: huggingface
    type: checkpoint
    signal: SIGTERM
    # EDIT: your script's name, at the end. Before it come Python, its options and a folder.
    process: {match: '^\S*python[^ /]*( -[^cm ]+| -[^cm ]*[XW] ?\S+)* (\S*/)?train\.py( |$)'}
    until:
      file: /srv/train/checkpoint-*/trainer_state.json  # EDIT: output_dir
      exit: true
    path: /srv/train                                    # EDIT: output_dir
    # Without a resume, a rehearsal leaves the job stopped. This starts the units with "train" in their names that were asked:
    # resume: printf '%s\n' $SPOT_UNITS | grep train | xargs -rd '\n' systemctl start
