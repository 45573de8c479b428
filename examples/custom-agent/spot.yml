state_dir: state
runtime_dir: run
handlers:
  - name: worker
    type: pause
    flag: paused
    command: echo finishing the last task
  - name: why
    type: note
    file: why.txt
    needs: worker
    reserve: 1s
  - name: disk
    type: flush
    paths: [.]
