{{- range $name, $tenant := .Values.tenants }}
{{- $it := dict "root" $ "name" $name "tenant" $tenant }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "enclavegw.metadata" $it | nindent 2 }}
data:
  {{- include "enclavegw.files" $it | nindent 2 }}
{{- end }}
