{{- range $name, $tenant := .Values.tenants }}
{{- $it := dict "root" $ "name" $name "tenant" $tenant }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "enclavegw.metadata" $it | nindent 2 }}
spec:
  # Two provisioned gateways with one identity would evict each other's IKE SAs.
  replicas: 1
  revisionHistoryLimit: 2
  # The old pod stays until the new one is ready, so an image that does not start costs no traffic.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "enclavegw.labels" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "enclavegw.labels" $it | nindent 8 }}
      annotations:
        enclavegw/files: {{ include "enclavegw.files" $it | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: gateway
        prometheus.io/scrape: "true"
        prometheus.io/port: "9750"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {{ merge (dict "kubernetes.io/arch" "amd64") $.Values.nodeSelector | toJson }}
      {{- range $key := list "imagePullSecrets" "tolerations" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        supplementalGroups: {{ toJson $.Values.sgx.groups }}
        seccompProfile: {type: RuntimeDefault}
        # Every kubelet allows this one. It stands in for CAP_NET_BIND_SERVICE.
        sysctls:
          - {name: net.ipv4.ip_unprivileged_port_start, value: "500"}
      initContainers:
        - name: firewall
          {{- include "enclavegw.container" $it | nindent 10 }}
          args: [nft, --file, /etc/enclavegw/workloads.nft]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          volumeMounts:
            - {name: files, mountPath: /etc/enclavegw, readOnly: true}
      containers:
        - name: gateway
          {{- include "enclavegw.container" $it | nindent 10 }}
          args: [enclavegw, up, /etc/enclavegw/site.toml, --state-dir, /run/state, --backend, {{ toJson $.Values.backend }}]
          resources: {{ include "enclavegw.resources" $it }}
          ports:
            - {name: ike, protocol: UDP, containerPort: 500}
            - {name: nat-t, protocol: UDP, containerPort: 4500}
            - {name: provisioning, protocol: TCP, containerPort: 7500}
            - {name: metrics, protocol: TCP, containerPort: 9750}
          # The provisioning port opens once the router and the agent run. Readiness must not wait for the tenant,
          # because the Service leads the tenant only to a pod that is ready.
          startupProbe:
            tcpSocket: {port: provisioning}
            periodSeconds: 1
            failureThreshold: 300
          # kube-proxy keeps a peer's conntrack entries for a stopping pod until this probe fails. The kernel
          # answers it, so a busy gateway still passes.
          readinessProbe:
            tcpSocket: {port: provisioning}
            periodSeconds: 1
            failureThreshold: 1
            timeoutSeconds: 5
          # `up` restarts the router and the agent itself. This probe is for an `up` that hangs.
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 4
          volumeMounts:
            - {name: files, mountPath: /etc/enclavegw, readOnly: true}
            - {name: run, mountPath: /run}
            {{- if not $.Values.tunResource }}
            - {name: tun, mountPath: /dev/net/tun}
            {{- end }}
            {{- if $.Values.sgx.qcnlConfigMap }}
            - {name: qcnl, mountPath: /etc/sgx_default_qcnl.conf, subPath: sgx_default_qcnl.conf, readOnly: true}
            {{- end }}
      volumes:
        - name: files
          configMap: {name: {{ include "enclavegw.name" $it }}}
        # It has the guard's record, which must last as long as the pod's network namespace.
        - name: run
          emptyDir: {medium: Memory, sizeLimit: 256Mi}
        {{- if not $.Values.tunResource }}
        - name: tun
          hostPath: {path: /dev/net/tun, type: CharDevice}
        {{- end }}
        {{- with $.Values.sgx.qcnlConfigMap }}
        - name: qcnl
          configMap: {name: {{ toJson . }}}
        {{- end }}
{{- end }}
