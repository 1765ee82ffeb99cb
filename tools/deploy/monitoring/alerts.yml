# Prometheus alert rules for Tamis routers. Name this file under `rule_files`, and scrape them as the job `tamis`.
groups:
  - name: tamis
    rules:
      # Every other alert is blind while this one holds.
      - alert: TamisRouterDown
        expr: up{job="tamis"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: Check that the router runs, and that the scrape's token has the right to read.

      - alert: TamisLinkDown
        expr: tamis_link_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The link from {{ $labels.instance }} to {{ $labels.peer }} is down"
          description: "`tamis ctl links` gives the cause."

      # Fit the limit, and the hours in which it applies, to each source.
      - alert: TamisSourceSilent
        expr: tamis_source_silent_seconds > 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.source }} is silent at {{ $labels.instance }}"
          description: "`tamis ctl streams` shows whether its publishers are connected."

      # Conflation is what its subscriber asked for, and a subscriber that is closing wants nothing more.
      - alert: TamisEventsLost
        expr: sum without (core) (increase(tamis_events_dropped_total{reason!~"conflated|closing"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} drops events: {{ $labels.reason }}"
          description: "`tamis ctl connections` shows whose they were."

      - alert: TamisSlowSubscriberDisconnected
        expr: increase(tamis_disconnects_total{reason="slow"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} disconnected a subscriber that did not keep up"
          description: The router's log names it.

      - alert: TamisTypeConflict
        expr: tamis_type_conflicts > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A type's events cannot cross a link of {{ $labels.instance }}"
          description: "`tamis ctl links` gives the type and the cause."

      - alert: TamisMemoryHigh
        expr: tamis_memory_bytes / tamis_memory_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory limit"
          description: Find the clients that hold it, or raise limit.memory_bytes.

      - alert: TamisCertificateExpiresSoon
        expr: tamis_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} has less than 14 days left"
          description: Replace its files, and send the router SIGHUP.

      - alert: TamisCertificateExpiring
        expr: tamis_certificate_expiry_timestamp_seconds - time() < 2 * 86400
        labels: {severity: critical}
        annotations:
          summary: "The certificate of {{ $labels.instance }} has less than 2 days left, or has expired"
          description: Replace its files, and send the router SIGHUP.
