# Python training loop: save at the end of the current step.
# The program must catch SIGUSR1, or it dies of it. /usr/share/spot-agent/train.py is a whole one:
#   asked = []
#   signal.signal(signal.SIGUSR1, lambda *_: asked.append(True))
# After each step, if asked, it saves under a temporary name and renames that.

handlers:
  - name: python
    type: checkpoint
    signal: SIGUSR1
    process: {match: '^\S*python.*[ /]train\.py( |$)'}  # EDIT: your script. Its workers are left alone
    until: {file: /srv/train/checkpoint.json}           # EDIT: what it saves
