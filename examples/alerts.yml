# Prometheus alert rules for spot-agent. Scrape it as the job "spot-agent", with
# discovery that drops a VM once it has stopped.
groups:
  - name: spot-agent
    rules:
      - alert: SpotAgentDown
        expr: up{job="spot-agent"} == 0
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} has no agent, and would lose its work in a preemption"

      - alert: SpotAgentBlind
        expr: spot_agent_watching == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} cannot read the metadata server; see spot-agent status"

      - alert: SpotAgentKeyFailing
        expr: spot_agent_failing_keys > 0
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} cannot read a metadata key, and may miss a warning; see spot-agent status"

      # Leave this one out on GKE, where the kubelet holds the lock.
      - alert: SpotAgentNotHolding
        expr: spot_agent_lock_held == 0 and spot_agent_ready == 1
        for: 5m
        annotations:
          summary: "A shutdown of {{ $labels.instance }} would not wait for its handlers; see spot-agent doctor"

      - alert: SpotAgentConfigRefused
        expr: spot_agent_config_reload_successful == 0
        annotations:
          summary: "{{ $labels.instance }} has a broken config, and runs an old or partial plan; see spot-agent status"

      # The last event is often the one that ended the previous boot.
      - alert: SpotAgentHandlerFellShort
        expr: |
          spot_agent_last_handler_result{result=~"failed|timeout|interrupted"}
            and on (instance) time() - spot_agent_last_event_time_seconds < 86400
        annotations:
          summary: "{{ $labels.handler }} on {{ $labels.instance }} ended {{ $labels.result }}; see spot-agent report"

      - alert: SpotAgentHandlerNearItsLimit
        expr: spot_agent_last_handler_duration_seconds > 0.8 * (spot_agent_handler_allowance_seconds > 0)
        annotations:
          summary: "{{ $labels.handler }} on {{ $labels.instance }} needs over 80 % of its time"

      - alert: SpotAgentResumeFailed
        expr: spot_agent_last_resume_successful == 0
        annotations:
          summary: "{{ $labels.handler }} on {{ $labels.instance }} was not undone; see spot-agent report"

      - alert: SpotAgentCheckpointStale
        expr: spot_agent_checkpoint_age_seconds > 3 * spot_agent_checkpoint_interval_seconds
        for: 5m
        annotations:
          summary: "{{ $labels.handler }} on {{ $labels.instance }} has missed its periodic checkpoints"

      # Saves still succeed, but have held the same content for three intervals. Raise
      # the 3 for a job that writes less often than its `every`.
      - alert: SpotAgentCheckpointUnchanged
        expr: |
          spot_agent_checkpoint_content_age_seconds - spot_agent_checkpoint_age_seconds
            > 3 * spot_agent_checkpoint_interval_seconds
        for: 5m
        annotations:
          summary: "{{ $labels.handler }} on {{ $labels.instance }} keeps saving the same content; its job may be dead or stuck"
