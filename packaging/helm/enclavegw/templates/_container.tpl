{{/* What the pod's two containers share. Neither has a `command`, which would replace the image's entry point. */}}
{{- define "enclavegw.container" -}}
image: {{ .tenant.image | default .root.Values.image | required "image: name the image from `make image`" | toJson }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add: [NET_ADMIN, NET_RAW]
{{- end -}}

{{- define "enclavegw.resources" -}}
{{- $values := .root.Values -}}
{{- $limits := dict -}}
{{- if $values.sgx.requestResources -}}
{{- $epc := .tenant.epc | default $values.sgx.epc -}}
{{- $limits = dict "sgx.intel.com/epc" $epc "sgx.intel.com/enclave" 1 "sgx.intel.com/provision" 1 -}}
{{- else if eq $values.backend "sgx" -}}
{{- fail "sgx.requestResources: the backend sgx gets its devices through these resources; for a trial without SGX, also set backend: soft" -}}
{{- end -}}
{{- with $values.tunResource -}}
{{- $_ := set $limits . 1 -}}
{{- end -}}
{{- mergeOverwrite (deepCopy $values.resources) (deepCopy (.tenant.resources | default dict)) (dict "limits" $limits) | toJson -}}
{{- end -}}
