# Celery: take no more tasks and finish those in progress, or else hand them back.
# Only a task with acks_late returns to the queue. Under systemd use Restart=on-failure,
# because Restart=always would start a new worker that takes tasks again.

handlers:
  - name: celery
    type: drain
    signal: SIGTERM
    # Python and its options, celery and its options, and "worker"; or the title that setproctitle gives.
    process: &celery {match: '^\S*python[^ /]*( -[^cm ]+| -[^cm ]*[XW] ?\S+)* (-\w?m ?|\S*/)?celery( -\S+[ =][^- ]\S*| -[Ab]\S+| -[Cq]| --(quiet|no-color|skip-checks))* worker( |$)|^\[celeryd: .*MainProcess'}
    until: {exit: true}
    # EDIT: after grep, a part of your units' names. It starts those of them that were asked.
    resume: &celery-resume printf '%s\n' $SPOT_UNITS | grep celery | xargs -rd '\n' systemctl start

  - name: celery-abort
    after: celery
    reserve: 5s
    optional: true  # skipped if the worker has left in time
    signal: SIGQUIT
    process: *celery
    until: {exit: true}
    resume: *celery-resume
