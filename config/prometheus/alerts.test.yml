# promtool test rules alerts.test.yml
# A series is one sample a minute: 0+60x150 starts at 0 and adds 60 each time; 5x10 stays at 5.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: lasting failures, but not a restart of the server
    interval: 1m
    input_series:
      - { series: 'keepwarm_renewals_failed_total{rule="bad", cause="noperm"}', values: 0+60x150 }
      - { series: 'keepwarm_renewals_failed_total{rule="blip", cause="loading"}', values: 0x20 50x130 }
    alert_rule_test:
      - { alertname: KeepwarmRenewalsFailing, eval_time: 5m, exp_alerts: [] }
      - alertname: KeepwarmRenewalsFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, rule: bad, cause: noperm }
            exp_annotations:
              summary: "Renewals for bad fail (noperm). The log names the remedy."

  - name: a busy rule that falls silent, but not a rare one
    interval: 1m
    input_series:
      - { series: 'keepwarm_reads_total{result="hit"}', values: 0+600x150 }
      - { series: 'keepwarm_hits_total{rule="bad"}', values: 0+600x20 12000x130 }
      - { series: 'keepwarm_misses_total{rule="bad"}', values: 0x150 }
      - { series: 'keepwarm_hits_total{rule="fine"}', values: 0+600x150 }
      - { series: 'keepwarm_misses_total{rule="fine"}', values: 0x150 }
      - { series: 'keepwarm_hits_total{rule="rare"}', values: 0x10 1x140 }
      - { series: 'keepwarm_misses_total{rule="rare"}', values: 0x150 }
    alert_rule_test:
      - { alertname: KeepwarmRuleStoppedMatching, eval_time: 45m, exp_alerts: [] }
      - alertname: KeepwarmRuleStoppedMatching
        eval_time: 90m
        exp_alerts:
          - exp_labels: { severity: warning, rule: bad }
            exp_annotations:
              summary: "bad no longer matches any read. Did the keys' prefix change?"

  - name: a sidecar that is down, but no other job
    interval: 1m
    input_series:
      - { series: 'up{job="keepwarm"}', values: 1x5 0x10 }
      - { series: 'up{job="other"}', values: 0x150 }
    alert_rule_test:
      - { alertname: KeepwarmDown, eval_time: 6m, exp_alerts: [] }
      - alertname: KeepwarmDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: keepwarm }
            exp_annotations:
              summary: "The sidecar cannot be scraped."

  - name: refused clients, but not those that hang up
    interval: 1m
    input_series:
      - { series: 'keepwarm_connections_closed_total{reason="unreachable"}', values: 0+60x150 }
      - { series: 'keepwarm_connections_closed_total{reason="client"}', values: 0+600x150 }
    alert_rule_test:
      - { alertname: KeepwarmClientsTurnedAway, eval_time: 3m, exp_alerts: [] }
      - alertname: KeepwarmClientsTurnedAway
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, reason: unreachable }
            exp_annotations:
              summary: "Client connections keep ending as unreachable."

  - name: connections near the limit
    interval: 1m
    input_series:
      - { series: 'keepwarm_connections{instance="bad"}', values: 81x20 }
      - { series: 'keepwarm_max_connections{instance="bad"}', values: 100x20 }
      - { series: 'keepwarm_connections{instance="fine"}', values: 80x20 }
      - { series: 'keepwarm_max_connections{instance="fine"}', values: 100x20 }
    alert_rule_test:
      - alertname: KeepwarmNearConnectionLimit
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations:
              summary: "Over 80% of max_connections is in use."

  - name: one failed reload, for an hour
    interval: 1m
    input_series:
      - { series: 'keepwarm_reloads_failed_total{instance="a"}', values: 0x10 1x140 }
    alert_rule_test:
      - { alertname: KeepwarmReloadFailed, eval_time: 5m, exp_alerts: [] }
      - alertname: KeepwarmReloadFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: "A reload failed, and the next start may too. The log says why."
      - { alertname: KeepwarmReloadFailed, eval_time: 80m, exp_alerts: [] }

  - name: leases that fail, but not those that are lost
    interval: 1m
    input_series:
      - { series: 'keepwarm_leases_total{rule="bad", outcome="failed"}', values: 0+60x30 }
      - { series: 'keepwarm_leases_total{rule="fine", outcome="lost"}', values: 0+60x30 }
    alert_rule_test:
      - alertname: KeepwarmLeasesFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, rule: bad, outcome: failed }
            exp_annotations:
              summary: "Leases for bad fail, so each sidecar loads by itself. The log says why."

  - name: waits that mostly time out
    interval: 1m
    input_series:
      - { series: 'keepwarm_holds_total{rule="bad", outcome="timed_out"}', values: 0+600x60 }
      - { series: 'keepwarm_holds_total{rule="bad", outcome="filled"}', values: 0+60x60 }
      - { series: 'keepwarm_holds_total{rule="fine", outcome="timed_out"}', values: 0+60x60 }
      - { series: 'keepwarm_holds_total{rule="fine", outcome="filled"}', values: 0+600x60 }
    alert_rule_test:
      - alertname: KeepwarmWaitsInVain
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, rule: bad }
            exp_annotations:
              summary: "Reads of bad that wait for a load time out more often than they get the value."

  - name: many commands refused or any for want of memory, but not a few
    interval: 1m
    input_series:
      - { series: 'keepwarm_refused_commands_total{instance="bad", cause="moved"}', values: 0+600x30 }
      - { series: 'keepwarm_reads_total{instance="bad", result="hit"}', values: 0+600x30 }
      - { series: 'keepwarm_refused_commands_total{instance="full", cause="oom"}', values: 0+6x30 }
      - { series: 'keepwarm_reads_total{instance="full", result="hit"}', values: 0+600x30 }
      - { series: 'keepwarm_refused_commands_total{instance="fine", cause="noperm"}', values: 0+6x30 }
      - { series: 'keepwarm_reads_total{instance="fine", result="hit"}', values: 0+600x30 }
    alert_rule_test:
      - alertname: KeepwarmCommandsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad, cause: moved }
            exp_annotations:
              summary: "The server refuses many of the application's commands (moved)."
          - exp_labels: { severity: critical, instance: full, cause: oom }
            exp_annotations:
              summary: "The server refuses many of the application's commands (oom)."

  - name: readers that hang up, but not one
    interval: 1m
    input_series:
      - { series: 'keepwarm_holds_total{rule="bad", outcome="disconnected"}', values: 0x10 20x40 }
      - { series: 'keepwarm_holds_total{rule="fine", outcome="disconnected"}', values: 0x10 1x40 }
    alert_rule_test:
      - alertname: KeepwarmReadersHangUp
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, rule: bad, outcome: disconnected }
            exp_annotations:
              summary: "Readers of bad hang up while they wait. Set hold_misses below their time-out."
      - { alertname: KeepwarmReadersHangUp, eval_time: 40m, exp_alerts: [] }

  - name: an outage that lasts
    interval: 1m
    input_series:
      - { series: 'keepwarm_rules_in_outage{instance="bad"}', values: 0x5 1x10 }
      - { series: 'keepwarm_rules_in_outage{instance="blip"}', values: 0x9 1 0x5 }
    alert_rule_test:
      - alertname: KeepwarmServingStale
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations:
              summary: "Reloads are failing, so stale_if_error is in effect. Look at the database."
