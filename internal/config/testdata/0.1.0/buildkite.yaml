# Buildkite: take no more jobs and finish those in progress, or else cancel them.
# To run a cancelled job again, give its step `retry: {automatic: {signal_reason: agent_stop}}`.

handlers:
  - name: buildkite
    type: drain
    signal: SIGTERM
    process: &buildkite {match: '^\S*buildkite-agent start( |$)'}
    until: {exit: true}
    resume: [systemctl, start, buildkite-agent]

  - name: buildkite-abort
    after: buildkite
    reserve: 12s    # its cancel-grace-period of 10s, and time to disconnect
    optional: true  # skipped if the agent has left in time
    signal: SIGQUIT
    process: *buildkite
    until: {exit: true}
