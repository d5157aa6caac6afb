{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ quote .Release.Name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "enclavegw.releaseLabels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "enclavegw.releaseLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: UDP, port: 500}
        - {protocol: UDP, port: 4500}
        - {protocol: TCP, port: 7500}
    {{- with .Values.networkPolicy.metricsFrom }}
    - from: {{ toJson . }}
      ports:
        - {protocol: TCP, port: 9750}
    {{- end }}
{{- end }}
