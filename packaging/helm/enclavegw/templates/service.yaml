{{- $owners := dict }}
{{- range $name, $tenant := .Values.tenants }}
{{- $it := dict "root" $ "name" $name "tenant" $tenant }}
{{- with get $owners $tenant.address }}
{{- fail (printf "tenants.%s.address: tenant %s has this address too; each needs its own" $name .) }}
{{- end }}
{{- $_ := set $owners $tenant.address $name }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "enclavegw.metadata" $it | nindent 2 }}
  {{- with merge (dict) ($tenant.serviceAnnotations | default dict) $.Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: LoadBalancer
  loadBalancerIP: {{ toJson $tenant.address }}
  {{- with $.Values.service.loadBalancerClass }}
  loadBalancerClass: {{ toJson . }}
  {{- end }}
  allocateLoadBalancerNodePorts: {{ $.Values.service.nodePorts }}
  # The gateway knows a peer by its source address, which `Cluster` would replace with a node's.
  externalTrafficPolicy: Local
  selector:
    {{- include "enclavegw.labels" $it | nindent 4 }}
  ports:
    - {name: ike, protocol: UDP, port: 500}
    - {name: nat-t, protocol: UDP, port: 4500}
    - {name: provisioning, protocol: TCP, port: 7500}
{{- end }}
