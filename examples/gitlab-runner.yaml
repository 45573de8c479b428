# GitLab Runner: take no more jobs and finish those in progress, or else abort them.
# Not run against the real program: it follows the runner's documentation.
# To run an aborted job again, give it `retry: {max: 2, when: runner_system_failure}`.

handlers:
  - name: gitlab-runner
    type: drain
    signal: SIGQUIT
    process: &gitlab-runner {match: '^\S*gitlab-runner run( |$)'}
    until: {exit: true}
    # A restart does not wait out the unit's RestartSec. A runner that is up again keeps its jobs.
    resume: &gitlab-runner-resume |
      for unit in $(printf '%s\n' $SPOT_UNITS | grep gitlab-runner); do
        systemctl is-active --quiet "$unit" || systemctl restart "$unit" || exit
      done

  - name: gitlab-runner-abort
    after: gitlab-runner
    reserve: 8s
    optional: true  # skipped if the runner has left in time
    signal: SIGTERM
    process: *gitlab-runner
    until: {exit: true}
    resume: *gitlab-runner-resume
