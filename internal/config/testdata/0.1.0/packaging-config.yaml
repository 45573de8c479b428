# spot-agent's plan for the last seconds of this VM. As it stands, it writes all
# cached data to disk. Add handlers here, or as files in conf.d/ beside this one.
#
#   spot-agent init         suggests handlers for what runs here
#   spot-agent check        checks this file and prints the plan
#   systemctl reload spot-agent
#   spot-agent doctor       says whether the plan would work now

# notice: 0s       # the VM's preemption notice, as it was created: 0s or 120s
# budget: 30s      # from the power button to the power cut
# os_reserve: 5s   # the end of the budget, left to the OS
# listen: 127.0.0.1:9740   # serves /ready and /metrics

handlers:
  # Ask a job to save, and wait until it has.
  # - name: train
  #   type: checkpoint
  #   signal: SIGUSR1
  #   process: {unit: train.service}
  #   until: {file: /data/ckpt/latest.pt}

  # Stop a service, and wait until it has.
  # - name: database
  #   stop: {unit: postgresql.service}

  # Runs after all other handlers, and syncs every writable filesystem.
  - name: flush-all
    type: flush
