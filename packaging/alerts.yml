# Prometheus alert rules for enclavegw. docs/operating.md describes them, under "Alerts".
#
# The scrape job's name must contain "enclavegw". Give both machines of a standby pair the same target label `pair`.
# A standby has no tunnels and no endpoints up, so the rules about those leave it out.
groups:
  - name: enclavegw-gateway
    rules:
      - alert: EnclavegwUnreachable
        expr: up{job=~".*enclavegw.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The gateway {{ $labels.instance }} serves no metrics."
          description: "Run `systemctl status enclavegw` there, and check `metrics` under [router]."

      - alert: EnclavegwUnhealthy
        expr: enclavegw_healthy == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The gateway {{ $labels.instance }} is not healthy."
          description: "`enclavegw status` names the problem, such as a link that is down or a tenant that must provision."

      - alert: EnclavegwSimulated
        expr: max without (tenant, tunnel) (enclavegw_tunnel_simulated) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The enclaves of {{ $labels.instance }} are not known to be real."
          description: "The host can read the keys of a simulated enclave. Run `enclavegw doctor`."

      - alert: EnclavegwOverloaded
        expr: sum without (element, reason) (rate(enclavegw_element_drops_total{reason=~"ring_full|buffer_full|no_buffer"}[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The gateway {{ $labels.instance }} drops packets because its queues are full."
          description: "Give the router a core of its own, or raise `threads` under [router]."

      - alert: EnclavegwRejectingESP
        expr: rate(enclavegw_element_drops_total{reason=~"authentication|replay"}[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The gateway {{ $labels.instance }} drops ESP packets for the reason {{ $labels.reason }}."
          description: "The path damages, repeats or reorders packets, or someone forges them. `enclavegw status` shows each tunnel's drops."

  - name: enclavegw-tunnels
    rules:
      - alert: EnclavegwTunnelDown
        expr: enclavegw_tunnel_up == 0 unless on (job, instance) enclavegw_standby == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The tunnel {{ with $labels.tenant }}{{ . }}/{{ end }}{{ $labels.tunnel }} on {{ $labels.instance }} is down."
          description: "Read LAST ERROR in `enclavegw status`."

      - alert: EnclavegwTunnelFlapping
        expr: increase(enclavegw_tunnel_connections_total[15m]) > 5 unless on (job, instance) enclavegw_standby == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The tunnel {{ with $labels.tenant }}{{ . }}/{{ end }}{{ $labels.tunnel }} on {{ $labels.instance }} keeps connecting again."
          description: "Read LAST ERROR in `enclavegw status`, or run `enclavegw trace`."

      - alert: EnclavegwEndpointDown
        expr: enclavegw_endpoint_up == 0 unless on (job, instance) enclavegw_standby == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The endpoint {{ with $labels.tenant }}{{ . }}/{{ end }}{{ $labels.endpoint }} has no channel to {{ $labels.instance }}."
          description: "Check that the endpoint runs, and that the tenant has provisioned it since it started."

      - alert: EnclavegwCredentialsNeedRenewal
        expr: enclavegw_tunnel_expiry_warnings > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The tunnel {{ with $labels.tenant }}{{ . }}/{{ end }}{{ $labels.tunnel }} on {{ $labels.instance }} has a certificate that ends within 30 days, or a CRL that is out of date."
          description: "`enclavegw status` says which."

      - alert: EnclavegwCertificateEnding
        expr: >-
          enclavegw_tunnel_certificate_expires_timestamp_seconds - time() < 3 * 86400
          or enclavegw_tunnel_ca_expires_timestamp_seconds - time() < 3 * 86400
          or enclavegw_tunnel_peer_certificate_expires_timestamp_seconds - time() < 3 * 86400
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The tunnel {{ with $labels.tenant }}{{ . }}/{{ end }}{{ $labels.tunnel }} on {{ $labels.instance }} has a certificate that ends within 3 days, or has ended."
          description: "`enclavegw status` says which."

  - name: enclavegw-pairs
    rules:
      - alert: EnclavegwPairHasNoActive
        expr: min by (job, pair) (enclavegw_standby) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No machine of the standby pair {{ or $labels.pair $labels.job }} reports that it is active."
          description: "Check keepalived and `enclavegw status` on both machines."

      - alert: EnclavegwPairHasTwoActive
        expr: count by (job, pair) (enclavegw_standby == 0) > 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Both machines of the standby pair {{ or $labels.pair $labels.job }} are active."
          description: "Check that VRRP passes between them. If the job has several pairs, give each its own target label `pair`."
