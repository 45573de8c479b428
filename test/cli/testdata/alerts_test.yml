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
      - {series: 'spot_agent_checkpoint_interval_seconds{instance="ill", handler="a"}', values: 600x10}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{instance="ill"}', value: 9}]
