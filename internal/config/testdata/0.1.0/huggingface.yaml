# Hugging Face Trainer: finish the step, save and exit.
# The Trainer saves only with this argument, and waits 3 s before it does:
#   TrainingArguments(output_dir="/srv/train", enable_jit_checkpoint=True)
# Resume with trainer.train(resume_from_checkpoint=True). That takes the newest folder even
# if it is partial, so first remove any that holds checkpoint-is-incomplete.txt.

handlers:
  - name: huggingface
    type: checkpoint
    signal: SIGTERM
    process: {match: '^\S*python.*[ /]train\.py( |$)'}  # EDIT: your script. Its data loaders are left alone
    until:
      file: /srv/train/checkpoint-*/trainer_state.json  # EDIT: output_dir
      exit: true
    path: /srv/train                                    # EDIT: output_dir
    # resume: [systemctl, start, train]  # without one, a rehearsal leaves the job stopped
