{{/* Each template of one tenant takes a dict with `root`, `name` and `tenant`. */}}

{{- define "enclavegw.name" -}}
{{- $name := printf "%s-%s" .root.Release.Name .name -}}
{{- if not (regexMatch "^[a-z]([a-z0-9-]{0,61}[a-z0-9])?$" $name) -}}
{{- fail (printf "tenants: %q cannot name a Service; expected up to 63 lower-case letters, digits and dashes, with a letter first" $name) -}}
{{- end -}}
{{- quote $name -}}
{{- end -}}

{{- define "enclavegw.releaseLabels" -}}
app.kubernetes.io/name: enclavegw
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end -}}

{{/* They have no version, so a new chart replaces no pod that it has not changed. */}}
{{- define "enclavegw.labels" -}}
{{ include "enclavegw.releaseLabels" .root }}
enclavegw/tenant: {{ quote .name }}
{{- end -}}

{{- define "enclavegw.metadata" -}}
name: {{ include "enclavegw.name" . }}
namespace: {{ quote .root.Release.Namespace }}
labels:
  {{- include "enclavegw.labels" . | nindent 2 }}
{{- end -}}
