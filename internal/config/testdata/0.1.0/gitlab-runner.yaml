# GitLab Runner: take no more jobs and finish those in progress, or else abort them.
# Not run against the real program: it follows the runner's documentation.
# To run an aborted job again, give it `retry: {max: 2, when: runner_system_failure}`.

handlers:
  - name: gitlab-runner
    type: drain
    signal: SIGQUIT
    process: &gitlab-runner {match: '^\S*gitlab-runner run( |$)'}
    until: {exit: true}
    resume: [systemctl, restart, gitlab-runner]

  - name: gitlab-runner-abort
    after: gitlab-runner
    reserve: 8s
    optional: true  # skipped if the runner has left in time
    signal: SIGTERM
    process: *gitlab-runner
    until: {exit: true}
