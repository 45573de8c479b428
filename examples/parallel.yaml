# GNU parallel: save the job log and the outputs as they stand at one moment.
# A task is logged once it has ended, so each task in the saved log has its output. The others run again.
# Keep both in path, and give the same tasks in the same order. Start them and resume them alike:
#   spot-agent restore && mkdir -p /srv/parallel && cd /srv/parallel &&
#     parallel --joblog joblog --resume-failed 'your-task {} > {#}.out' :::: /etc/tasks.txt
# Plain --resume would pass over a task that the shutdown has killed. There is no ask: after SIGHUP
# parallel exits 0 with tasks left, and the script around it would go on as if all were done.

handlers:
  - name: parallel
    type: checkpoint
    path: /srv/parallel  # EDIT: the folder of the job log and the outputs
    every: 1m  # a VM can also fail with no notice
    upload: gs://my-bucket/parallel  # EDIT: your bucket, and a prefix for this job alone
    restore: true
