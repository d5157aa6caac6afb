# Unit tests of the alert rules, for `promtool test rules`. A series has one value for each minute.
rule_files: [../../packaging/alerts.yml]

tests:
  - name: A gateway that cannot be scraped is reported, and another job's target is not
    interval: 1m
    input_series:
      - { series: 'up{job="enclavegw",instance="a"}', values: 1 0x5 }
      - { series: 'up{job="enclavegw",instance="b"}', values: 1 0 1x4 }
      - { series: 'up{job="node",instance="a"}', values: 0x6 }
    alert_rule_test:
      - { alertname: EnclavegwUnreachable, eval_time: 2m, exp_alerts: [] }
      - alertname: EnclavegwUnreachable
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: enclavegw, instance: a }
            exp_annotations:
              summary: "The gateway a serves no metrics."
              description: "Run `systemctl status enclavegw` there, and check `metrics` under [router]."

  - name: An unhealthy gateway is reported even on standby, and a short restart is not
    interval: 1m
    input_series:
      - { series: 'enclavegw_healthy{instance="a"}', values: 1 0x5 }
      - { series: 'enclavegw_standby{instance="a"}', values: 1x6 }
      - { series: 'enclavegw_healthy{instance="b"}', values: 1 0 1x4 }
    alert_rule_test:
      - { alertname: EnclavegwUnhealthy, eval_time: 2m, exp_alerts: [] }
      - alertname: EnclavegwUnhealthy
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: "The gateway a is not healthy."
              description: "`enclavegw status` names the problem, such as a link that is down or a tenant that must provision."

  - name: Simulation is reported once for a gateway
    interval: 1m
    input_series:
      - { series: 'enclavegw_tunnel_simulated{instance="a",tunnel="t"}', values: 1x20 }
      - { series: 'enclavegw_tunnel_simulated{instance="a",tunnel="u"}', values: 1x20 }
      - { series: 'enclavegw_tunnel_simulated{instance="b",tunnel="t"}', values: 0x20 }
    alert_rule_test:
      - { alertname: EnclavegwSimulated, eval_time: 14m, exp_alerts: [] }
      - alertname: EnclavegwSimulated
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: "The enclaves of a are not known to be real."
              description: "The host can read the keys of a simulated enclave. Run `enclavegw doctor`."

  - name: Lasting drops are reported by their cause, and a burst, a trickle and other reasons are not
    interval: 1m
    input_series:
      - { series: 'enclavegw_element_drops_total{instance="a",element="wire",reason="buffer_full"}', values: 0+600x20 }
      - { series: 'enclavegw_element_drops_total{instance="b",element="decap",reason="replay"}', values: 0+600x20 }
      - { series: 'enclavegw_element_drops_total{instance="c",element="wire",reason="buffer_full"}', values: 0x9 90000x10 }
      - { series: 'enclavegw_element_drops_total{instance="c",element="decap",reason="authentication"}', values: 0+6x20 }
      - { series: 'enclavegw_element_drops_total{instance="c",element="encap",reason="no_sa"}', values: 0+600x20 }
    alert_rule_test:
      - alertname: EnclavegwOverloaded
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: "The gateway a drops packets because its queues are full."
              description: "Give the router a core of its own, or raise `threads` under [router]."
      - alertname: EnclavegwRejectingESP
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: warning, instance: b, element: decap, reason: replay }
            exp_annotations:
              summary: "The gateway b drops ESP packets for the reason replay."
              description: "The path damages, repeats or reorders packets, or someone forges them. `enclavegw status` shows each tunnel's drops."

  - name: A tunnel or an endpoint that is down is reported with no pair and on the active machine, and not on the standby
    interval: 1m
    input_series:
      - { series: 'enclavegw_standby{instance="active"}', values: 0x9 }
      - { series: 'enclavegw_standby{instance="standby"}', values: 1x9 }
      - { series: 'enclavegw_tunnel_up{instance="alone",tunnel="t"}', values: 0x9 }
      - { series: 'enclavegw_tunnel_up{instance="alone",tunnel="u"}', values: 1x9 }
      - { series: 'enclavegw_tunnel_up{instance="active",tenant="acme",tunnel="t"}', values: 0x9 }
      - { series: 'enclavegw_tunnel_up{instance="standby",tenant="acme",tunnel="t"}', values: 0x9 }
      - { series: 'enclavegw_endpoint_up{instance="alone",tenant="acme",endpoint="vm1"}', values: 0x9 }
      - { series: 'enclavegw_endpoint_up{instance="alone",tenant="acme",endpoint="vm2"}', values: 1x9 }
      - { series: 'enclavegw_endpoint_up{instance="active",tenant="acme",endpoint="vm1"}', values: 0x9 }
      - { series: 'enclavegw_endpoint_up{instance="standby",tenant="acme",endpoint="vm1"}', values: 0x9 }
    alert_rule_test:
      - { alertname: EnclavegwTunnelDown, eval_time: 1m, exp_alerts: [] }
      - alertname: EnclavegwTunnelDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: alone, tunnel: t }
            exp_annotations:
              summary: "The tunnel t on alone is down."
              description: "Read LAST ERROR in `enclavegw status`."
          - exp_labels: { severity: critical, instance: active, tenant: acme, tunnel: t }
            exp_annotations:
              summary: "The tunnel acme/t on active is down."
              description: "Read LAST ERROR in `enclavegw status`."
      - { alertname: EnclavegwEndpointDown, eval_time: 4m, exp_alerts: [] }
      - alertname: EnclavegwEndpointDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: alone, tenant: acme, endpoint: vm1 }
            exp_annotations:
              summary: "The endpoint acme/vm1 has no channel to alone."
              description: "Check that the endpoint runs, and that the tenant has provisioned it since it started."
          - exp_labels: { severity: warning, instance: active, tenant: acme, endpoint: vm1 }
            exp_annotations:
              summary: "The endpoint acme/vm1 has no channel to active."
              description: "Check that the endpoint runs, and that the tenant has provisioned it since it started."

  - name: A failover raises no alert
    interval: 1m
    input_series:
      - { series: 'enclavegw_standby{instance="a"}', values: 0x4 1x5 }
      - { series: 'enclavegw_standby{instance="b"}', values: 1x4 0x5 }
      - { series: 'enclavegw_tunnel_up{instance="a",tunnel="t"}', values: 1x4 0x5 }
      - { series: 'enclavegw_tunnel_up{instance="b",tunnel="t"}', values: 0x5 1x4 }
    alert_rule_test:
      - { alertname: EnclavegwTunnelDown, eval_time: 5m, exp_alerts: [] }
      - { alertname: EnclavegwTunnelDown, eval_time: 8m, exp_alerts: [] }
      - { alertname: EnclavegwPairHasNoActive, eval_time: 6m, exp_alerts: [] }
      - { alertname: EnclavegwPairHasTwoActive, eval_time: 6m, exp_alerts: [] }

  - name: A tunnel that keeps connecting is reported, and a restart of the agent or a standby is not
    interval: 1m
    input_series:
      - { series: 'enclavegw_tunnel_connections_total{instance="a",tunnel="t"}', values: 0+1x20 }
      - { series: 'enclavegw_tunnel_connections_total{instance="a",tunnel="u"}', values: 40x9 1x10 }
      - { series: 'enclavegw_tunnel_connections_total{instance="b",tunnel="t"}', values: 0+1x10 10x9 }
      - { series: 'enclavegw_standby{instance="b"}', values: 0x10 1x9 }
    alert_rule_test:
      - alertname: EnclavegwTunnelFlapping
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, tunnel: t }
            exp_annotations:
              summary: "The tunnel t on a keeps connecting again."
              description: "Read LAST ERROR in `enclavegw status`, or run `enclavegw trace`."

  - name: Credentials that need renewal are reported even on standby
    interval: 1m
    input_series:
      - { series: 'enclavegw_tunnel_expiry_warnings{instance="a",tunnel="t"}', values: 2x60 }
      - { series: 'enclavegw_tunnel_expiry_warnings{instance="a",tunnel="u"}', values: 0x60 }
      - { series: 'enclavegw_standby{instance="a"}', values: 1x60 }
    alert_rule_test:
      - { alertname: EnclavegwCredentialsNeedRenewal, eval_time: 59m, exp_alerts: [] }
      - alertname: EnclavegwCredentialsNeedRenewal
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, tunnel: t }
            exp_annotations:
              summary: "The tunnel t on a has a certificate that ends within 30 days, or a CRL that is out of date."
              description: "`enclavegw status` says which."

  - name: Each kind of certificate is reported from three days before its end, once for a tunnel
    interval: 1m
    input_series:
      - { series: 'enclavegw_tunnel_certificate_expires_timestamp_seconds{instance="a",tunnel="ours"}', values: 259800x20 }
      - { series: 'enclavegw_tunnel_ca_expires_timestamp_seconds{instance="a",tunnel="ca"}', values: 259800x20 }
      - { series: 'enclavegw_tunnel_peer_certificate_expires_timestamp_seconds{instance="a",tunnel="peer"}', values: 259800x20 }
      - { series: 'enclavegw_tunnel_certificate_expires_timestamp_seconds{instance="a",tunnel="both"}', values: 259800x20 }
      - { series: 'enclavegw_tunnel_ca_expires_timestamp_seconds{instance="a",tunnel="both"}', values: 259800x20 }
      - { series: 'enclavegw_tunnel_certificate_expires_timestamp_seconds{instance="a",tunnel="later"}', values: 864000x20 }
    alert_rule_test:
      - { alertname: EnclavegwCertificateEnding, eval_time: 15m, exp_alerts: [] }
      - alertname: EnclavegwCertificateEnding
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, tunnel: ours }
            exp_annotations:
              summary: "The tunnel ours on a has a certificate that ends within 3 days, or has ended."
              description: "`enclavegw status` says which."
          - exp_labels: { severity: critical, instance: a, tunnel: ca }
            exp_annotations:
              summary: "The tunnel ca on a has a certificate that ends within 3 days, or has ended."
              description: "`enclavegw status` says which."
          - exp_labels: { severity: critical, instance: a, tunnel: peer }
            exp_annotations:
              summary: "The tunnel peer on a has a certificate that ends within 3 days, or has ended."
              description: "`enclavegw status` says which."
          - exp_labels: { severity: critical, instance: a, tunnel: both }
            exp_annotations:
              summary: "The tunnel both on a has a certificate that ends within 3 days, or has ended."
              description: "`enclavegw status` says which."

  - name: Each pair must have exactly one active machine
    interval: 1m
    input_series:
      - { series: 'enclavegw_standby{job="enclavegw",pair="good",instance="a"}', values: 0x5 }
      - { series: 'enclavegw_standby{job="enclavegw",pair="good",instance="b"}', values: 1x5 }
      - { series: 'enclavegw_standby{job="enclavegw",pair="idle",instance="c"}', values: 1x5 }
      - { series: 'enclavegw_standby{job="enclavegw",pair="idle",instance="d"}', values: 1x5 }
      - { series: 'enclavegw_standby{job="enclavegw",pair="split",instance="e"}', values: 0x5 }
      - { series: 'enclavegw_standby{job="enclavegw",pair="split",instance="f"}', values: 0x5 }
      - { series: 'enclavegw_standby{job="enclavegw",pair="dead",instance="g"}', values: 0 stale }
      - { series: 'enclavegw_standby{job="enclavegw",pair="dead",instance="h"}', values: 1x5 }
      - { series: 'enclavegw_standby{job="enclavegw",pair="promoted",instance="i"}', values: 0 stale }
      - { series: 'enclavegw_standby{job="enclavegw",pair="promoted",instance="j"}', values: 1 0x4 }
    alert_rule_test:
      - { alertname: EnclavegwPairHasNoActive, eval_time: 0m, exp_alerts: [] }
      - { alertname: EnclavegwPairHasTwoActive, eval_time: 0m, exp_alerts: [] }
      - alertname: EnclavegwPairHasNoActive
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, job: enclavegw, pair: idle }
            exp_annotations:
              summary: "No machine of the standby pair idle reports that it is active."
              description: "Check keepalived and `enclavegw status` on both machines."
          - exp_labels: { severity: critical, job: enclavegw, pair: dead }
            exp_annotations:
              summary: "No machine of the standby pair dead reports that it is active."
              description: "Check keepalived and `enclavegw status` on both machines."
      - alertname: EnclavegwPairHasTwoActive
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, job: enclavegw, pair: split }
            exp_annotations:
              summary: "Both machines of the standby pair split are active."
              description: "Check that VRRP passes between them. If the job has several pairs, give each its own target label `pair`."

  - name: A job with one pair needs no label
    interval: 1m
    input_series:
      - { series: 'enclavegw_standby{job="enclavegw",instance="a"}', values: 0x5 }
      - { series: 'enclavegw_standby{job="enclavegw",instance="b"}', values: 0x5 }
    alert_rule_test:
      - alertname: EnclavegwPairHasTwoActive
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, job: enclavegw }
            exp_annotations:
              summary: "Both machines of the standby pair enclavegw are active."
              description: "Check that VRRP passes between them. If the job has several pairs, give each its own target label `pair`."
