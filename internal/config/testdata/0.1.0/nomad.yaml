# Nomad: move this node's allocations elsewhere.
# Batch jobs may run until -deadline, and then each task has its kill_timeout. On a VM with
# a notice of 120s, raise -deadline.

handlers:
  - name: nomad
    type: drain
    command: [nomad, node, drain, -self, -enable, -yes, -deadline, 10s, -m, spot-agent]
    until:  # the drain exits 0 even if it loses sight of the node
      command: [nomad, node, status, -self, -t, "{{.LastDrain.Status}}"]
      output: ^complete$
    resume: [nomad, node, drain, -self, -disable, -yes]
    # env: {NOMAD_TOKEN: "${file:/etc/spot-agent/nomad-token}"}  # with node:write
