# Celery: take no more tasks and finish those in progress, or else hand them back.
# Only a task with acks_late returns to the queue. Under systemd use Restart=on-failure,
# because Restart=always would start a new worker that takes tasks again.

handlers:
  - name: celery
    type: drain
    signal: SIGTERM
    process: &celery {match: '^\S*python.*[ /]celery( .*)? worker( -|$)|^\[celeryd: .*MainProcess'}
    until: {exit: true}
    resume: [systemctl, start, celery]  # EDIT: your unit

  - name: celery-abort
    after: celery
    reserve: 5s
    optional: true  # skipped if the worker has left in time
    signal: SIGQUIT
    process: *celery
    until: {exit: true}
