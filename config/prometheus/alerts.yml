# What an application's users feel, or soon will.
# The rules expect the scrape job to be named keepwarm. Test them with: promtool test rules alerts.test.yml
groups:
  - name: keepwarm-requests
    rules:
      - alert: KeepwarmDown
        expr: up{job="keepwarm"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The sidecar cannot be scraped."

      - alert: KeepwarmClientsTurnedAway
        expr: rate(keepwarm_connections_closed_total{reason=~"unreachable|limit|unpaired"}[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Client connections keep ending as {{ $labels.reason }}."

      - alert: KeepwarmNearConnectionLimit
        expr: keepwarm_connections > 0.8 * keepwarm_max_connections
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 80% of max_connections is in use."

      - alert: KeepwarmCommandsRefused
        expr: |
          2 * rate(keepwarm_refused_commands_total[5m])
            > on (job, instance) group_left sum by (job, instance) (rate(keepwarm_reads_total[5m]))
            or rate(keepwarm_refused_commands_total{cause="oom"}[5m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The server refuses many of the application's commands ({{ $labels.cause }})."

      # A deployment also cuts a few waiters off.
      - alert: KeepwarmReadersHangUp
        expr: increase(keepwarm_holds_total{outcome="disconnected"}[15m]) >= 5
        labels: { severity: critical }
        annotations:
          summary: "Readers of {{ $labels.rule }} hang up while they wait. Set hold_misses below their time-out."

      - alert: KeepwarmWaitsInVain
        expr: |
          rate(keepwarm_holds_total{outcome="timed_out"}[15m])
            > ignoring (outcome) 0.1 + rate(keepwarm_holds_total{outcome="filled"}[15m])
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Reads of {{ $labels.rule }} that wait for a load time out more often than they get the value."

      - alert: KeepwarmServingStale
        expr: keepwarm_rules_in_outage > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Reloads are failing, so stale_if_error is in effect. Look at the database."

  # With these, the database is no longer spared.
  - name: keepwarm-rules
    rules:
      - alert: KeepwarmLeasesFailing
        expr: rate(keepwarm_leases_total{outcome="failed"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Leases for {{ $labels.rule }} fail, so each sidecar loads by itself. The log says why."

      - alert: KeepwarmRenewalsFailing
        expr: rate(keepwarm_renewals_failed_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Renewals for {{ $labels.rule }} fail ({{ $labels.cause }}). The log names the remedy."

      - alert: KeepwarmRuleStoppedMatching
        expr: |
          sum by (job, rule) (rate(keepwarm_hits_total[30m]) + rate(keepwarm_misses_total[30m])) == 0
            and sum by (job, rule) (increase(keepwarm_hits_total[1d])) > 1000
            and on (job) sum by (job) (rate(keepwarm_reads_total[30m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.rule }} no longer matches any read. Did the keys' prefix change?"

      - alert: KeepwarmReloadFailed
        expr: increase(keepwarm_reloads_failed_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A reload failed, and the next start may too. The log says why."
