# For `promtool test rules`. Each alert fires for the instance `bad`, and for no other.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="tamis",instance="bad"}', values: 0x10}
      - {series: 'up{job="tamis",instance="good"}', values: 1x10}
      - {series: 'up{job="other",instance="other"}', values: 0x10}
    alert_rule_test:
      - {alertname: TamisRouterDown, eval_time: 0m, exp_alerts: []}
      - alertname: TamisRouterDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, job: tamis, severity: critical}
            exp_annotations:
              summary: "bad cannot be scraped"
              description: "Check that the router runs, and that the scrape's token has the right to read."

  - interval: 1m
    input_series:
      - {series: 'tamis_link_up{instance="bad",peer="edge"}', values: 1x4 0x5}
      - {series: 'tamis_link_up{instance="good",peer="edge"}', values: 1x10}
      - {series: 'tamis_link_up{instance="blinks",peer="edge"}', values: 1x9 0}
    alert_rule_test:
      - {alertname: TamisLinkDown, eval_time: 4m, exp_alerts: []}
      - alertname: TamisLinkDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, peer: edge, severity: critical}
            exp_annotations:
              summary: "The link from bad to edge is down"
              description: "`tamis ctl links` gives the cause."

  - interval: 1m
    input_series:
      - {series: 'tamis_source_silent_seconds{instance="bad",source="itch"}', values: 0+60x10}
      - {series: 'tamis_source_silent_seconds{instance="good",source="itch"}', values: 59x10}
    alert_rule_test:
      - {alertname: TamisSourceSilent, eval_time: 1m, exp_alerts: []}
      - alertname: TamisSourceSilent
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, source: itch, severity: warning}
            exp_annotations:
              summary: "The source itch is silent at bad"
              description: "`tamis ctl streams` shows whether its publishers are connected."

  - interval: 1m
    input_series:
      - {series: 'tamis_events_dropped_total{instance="bad",core="0",reason="queue_full"}', values: 0x8 1 1}
      - {series: 'tamis_events_dropped_total{instance="bad",core="1",reason="queue_full"}', values: 0x8 5 9}
      - {series: 'tamis_events_dropped_total{instance="good",core="0",reason="queue_full"}', values: 7x10}
      - {series: 'tamis_events_dropped_total{instance="good",core="0",reason="conflated"}', values: 0+9x10}
      - {series: 'tamis_events_dropped_total{instance="good",core="0",reason="closing"}', values: 0+9x10}
      - {series: 'tamis_events_dropped_total{instance="restarted",core="0",reason="queue_full"}', values: 7x8 0 0}
    alert_rule_test:
      - {alertname: TamisEventsLost, eval_time: 8m, exp_alerts: []}
      - alertname: TamisEventsLost
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, reason: queue_full, severity: critical}
            exp_annotations:
              summary: "bad drops events: queue_full"
              description: "`tamis ctl connections` shows whose they were."

  - interval: 1m
    input_series:
      - {series: 'tamis_disconnects_total{instance="bad",reason="slow"}', values: 0x8 1 1}
      - {series: 'tamis_disconnects_total{instance="good",reason="slow"}', values: 3x10}
      - {series: 'tamis_disconnects_total{instance="good",reason="closed"}', values: 0+1x10}
    alert_rule_test:
      - {alertname: TamisSlowSubscriberDisconnected, eval_time: 8m, exp_alerts: []}
      - alertname: TamisSlowSubscriberDisconnected
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, reason: slow, severity: warning}
            exp_annotations:
              summary: "bad disconnected a subscriber that did not keep up"
              description: "The router's log names it."

  - interval: 1m
    input_series:
      - {series: 'tamis_type_conflicts{instance="bad"}', values: 1x10}
      - {series: 'tamis_type_conflicts{instance="good"}', values: 0x10}
    alert_rule_test:
      - {alertname: TamisTypeConflict, eval_time: 0m, exp_alerts: []}
      - alertname: TamisTypeConflict
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "A type's events cannot cross a link of bad"
              description: "`tamis ctl links` gives the type and the cause."

  - interval: 1m
    input_series:
      - {series: 'tamis_memory_bytes{instance="bad"}', values: 95x10}
      - {series: 'tamis_memory_limit_bytes{instance="bad"}', values: 100x10}
      - {series: 'tamis_memory_bytes{instance="good"}', values: 89x10}
      - {series: 'tamis_memory_limit_bytes{instance="good"}', values: 100x10}
    alert_rule_test:
      - {alertname: TamisMemoryHigh, eval_time: 4m, exp_alerts: []}
      - alertname: TamisMemoryHigh
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "bad uses 95% of its memory limit"
              description: "Find the clients that hold it, or raise limit.memory_bytes."

  - interval: 1m
    input_series:
      - {series: 'tamis_certificate_expiry_timestamp_seconds{instance="bad"}', values: 1209900x10}
      - {series: 'tamis_certificate_expiry_timestamp_seconds{instance="good"}', values: 1296000x10}
    alert_rule_test:
      - {alertname: TamisCertificateExpiresSoon, eval_time: 4m, exp_alerts: []}
      - alertname: TamisCertificateExpiresSoon
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: "The certificate of bad has less than 14 days left"
              description: "Replace its files, and send the router SIGHUP."

  - interval: 1m
    input_series:
      - {series: 'tamis_certificate_expiry_timestamp_seconds{instance="bad"}', values: 173100x10}
      - {series: 'tamis_certificate_expiry_timestamp_seconds{instance="good"}', values: 259200x10}
    alert_rule_test:
      - {alertname: TamisCertificateExpiring, eval_time: 4m, exp_alerts: []}
      - alertname: TamisCertificateExpiring
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: "The certificate of bad has less than 2 days left, or has expired"
              description: "Replace its files, and send the router SIGHUP."
