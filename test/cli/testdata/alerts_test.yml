# For `promtool test rules`: "well" raises no alert, and "ill" raises each one.
rule_files: [../../../examples/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="spot-agent", instance="well"}', values: 1x10}
      - {series: 'spot_agent_watching{instance="well"}', values: 1x9 0}
      - {series: 'spot_agent_failing_keys{instance="well"}', values: 0x9 1}
      - {series: 'spot_agent_lock_held{instance="well"}', values: 0x10}
      - {series: 'spot_agent_ready{instance="well"}', values: 0x10}
      - {series: 'spot_agent_config_reload_successful{instance="well"}', values: 1x10}
      - {series: 'spot_agent_last_event_time_seconds{instance="well", reason="preemption"}', values: 0x10}
      - {series: 'spot_agent_last_handler_result{instance="well", handler="a", result="ok"}', values: 1x10}
      - {series: 'spot_agent_last_handler_duration_seconds{instance="well", handler="a"}', values: 18x10}
      - {series: 'spot_agent_handler_allowance_seconds{instance="well", handler="a"}', values: 23x10}
      - {series: 'spot_agent_last_resume_successful{instance="well", handler="a"}', values: 1x10}
      - {series: 'spot_agent_checkpoint_age_seconds{instance="well", handler="a"}', values: 900x10}
      - {series: 'spot_agent_checkpoint_content_age_seconds{instance="well", handler="a"}', values: 2100x10}
      - {series: 'spot_agent_checkpoint_interval_seconds{instance="well", handler="a"}', values: 600x10}

      - {series: 'up{job="spot-agent", instance="ill"}', values: 0x10}
      - {series: 'spot_agent_watching{instance="ill"}', values: 0x10}
      - {series: 'spot_agent_failing_keys{instance="ill"}', values: 1x10}
      - {series: 'spot_agent_lock_held{instance="ill"}', values: 0x10}
      - {series: 'spot_agent_ready{instance="ill"}', values: 1x10}
      - {series: 'spot_agent_config_reload_successful{instance="ill"}', values: 0x10}
      - {series: 'spot_agent_last_event_time_seconds{instance="ill", reason="preemption"}', values: 0x10}
      - {series: 'spot_agent_last_handler_result{instance="ill", handler="a", result="timeout"}', values: 1x10}
      - {series: 'spot_agent_last_handler_duration_seconds{instance="ill", handler="a"}', values: 23x10}
      - {series: 'spot_agent_handler_allowance_seconds{instance="ill", handler="a"}', values: 23x10}
      - {series: 'spot_agent_last_resume_successful{instance="ill", handler="a"}', values: 0x10}
      - {series: 'spot_agent_checkpoint_age_seconds{instance="ill", handler="a"}', values: 2000x10}
      - {series: 'spot_agent_checkpoint_content_age_seconds{instance="ill", handler="a"}', values: 9000x10}
      - {series: 'spot_agent_checkpoint_interval_seconds{instance="ill", handler="a"}', values: 600x10}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{instance="ill"}', value: 10}]

  # Each saves every minute. "dead" has the same content from minute 0 on, "failing" has
  # no good save, and "restored" has just fetched yesterday's checkpoint.
  - interval: 1m
    input_series:
      - {series: 'spot_agent_checkpoint_interval_seconds{instance="dead", handler="a"}', values: 60x10}
      - {series: 'spot_agent_checkpoint_age_seconds{instance="dead", handler="a"}', values: 30x10}
      - {series: 'spot_agent_checkpoint_content_age_seconds{instance="dead", handler="a"}', values: 30+60x10}
      - {series: 'spot_agent_checkpoint_interval_seconds{instance="failing", handler="a"}', values: 60x10}
      - {series: 'spot_agent_checkpoint_age_seconds{instance="failing", handler="a"}', values: 30+60x10}
      - {series: 'spot_agent_checkpoint_content_age_seconds{instance="failing", handler="a"}', values: 30+60x10}
      - {series: 'spot_agent_checkpoint_interval_seconds{instance="restored", handler="a"}', values: 60x10}
      - {series: 'spot_agent_checkpoint_age_seconds{instance="restored", handler="a"}', values: 86400 30x9}
      - {series: 'spot_agent_checkpoint_content_age_seconds{instance="restored", handler="a"}', values: 86400 86460 30x8}
    alert_rule_test:
      - {alertname: SpotAgentCheckpointUnchanged, eval_time: 8m, exp_alerts: []}
      - alertname: SpotAgentCheckpointUnchanged
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: dead, handler: a}
            exp_annotations: {summary: "a on dead keeps saving the same content; its job may be dead or stuck"}
