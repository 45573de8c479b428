# Nomad: move this node's allocations elsewhere.
# Batch jobs may run until -deadline, and then each task has its kill_timeout. On a VM with
# a notice of 120s, raise -deadline. It needs Nomad 1.5 or later, to mark the node as the agent's
# to bring back. A node that an operator had drained or made ineligible stays so.

handlers:
  - name: nomad
    type: drain
    command: |
      message=spot-agent
      if [ "$(nomad node status -self -t '{{.SchedulingEligibility}}')" = ineligible ]; then
        message=$(nomad node status -self -t '{{with .LastDrain}}{{index .Meta "message"}}{{end}}')
      else
        nomad node meta apply spot_agent=drained
      fi
      nomad node drain -self -enable -yes -deadline 10s -m "$message"
    until:  # the drain exits 0 even if it loses sight of the node
      command: [nomad, node, status, -self, -t, "{{.LastDrain.Status}}"]
      output: ^complete$
    resume: |
      set -e
      mark=$(nomad node meta read -t '{{index .Meta "spot_agent"}}')
      [ "$mark" = drained ] || exit 0
      message=$(nomad node status -self -t '{{with .LastDrain}}{{index .Meta "message"}}{{end}}')
      [ "$message" != spot-agent ] || nomad node drain -self -disable -yes
      nomad node meta apply -unset spot_agent
    # env: {NOMAD_TOKEN: "${file:/etc/spot-agent/nomad-token}"}  # with node:write
