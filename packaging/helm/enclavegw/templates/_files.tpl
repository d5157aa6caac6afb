{{/* The operator's site file. A JSON string is also a TOML string, so no value can add a key or a table. */}}
{{- define "enclavegw.siteFile" -}}
[kernel]
public_address = {{ toString .tenant.address | toJson }}

[router]
metrics = "0.0.0.0:9750"

[provisioning]
address = {{ toString .tenant.address | toJson }}

[tenant.{{ toJson .name }}]
public_key = {{ toString .tenant.publicKey | toJson }}
max_tunnels = {{ .tenant.maxTunnels | default 1000 | int }}
{{ end -}}

{{/* The tenant chooses its own traffic selectors, so only this table keeps its peers from the rest of the cluster. */}}
{{- define "enclavegw.firewall" -}}
{{- range .tenant.reaches -}}
{{- if not (regexMatch "^[0-9]+(\\.[0-9]+){3}(/[0-9]+)?$" (toString .)) -}}
{{- fail (printf "tenants.%s.reaches: expected an IPv4 address or subnet, got %q" $.name (toString .)) -}}
{{- end -}}
{{- $subnet := splitList "/" (print . "/32") -}}
{{- $rest := 0 -}}
{{- range splitList "." (first $subnet) }}{{ $rest = add (mul $rest 256) (atoi .) }}{{ end -}}
{{- range until (sub 32 (atoi (index $subnet 1)) | int) -}}
{{- if mod $rest 2 -}}
{{- fail (printf "tenants.%s.reaches: %s/%s has host bits set; expected the address alone, or its subnet" $.name (first $subnet) (index $subnet 1)) -}}
{{- end -}}
{{- $rest = div $rest 2 -}}
{{- end -}}
{{- end -}}
table inet workloads
delete table inet workloads
table inet workloads {
    set reaches {
        type ipv4_addr; flags interval; auto-merge
        {{- with .tenant.reaches }}
        elements = { {{ join ", " . }} }
        {{- end }}
    }
    chain input {
        type filter hook input priority filter
        iifname "egw0" drop
    }
    chain forward {
        type filter hook forward priority filter; policy drop
        # A packet that conntrack cannot place would miss the masquerade.
        iifname "egw0" ip daddr @reaches ct state new,established,related accept
        oifname "egw0" ct state established,related accept
    }
    # The cluster has no route to the remote subnets, and two tenants may have the same ones.
    chain postrouting {
        type nat hook postrouting priority srcnat
        iifname "egw0" masquerade
    }
}
{{ end -}}

{{- define "enclavegw.files" -}}
site.toml: {{ include "enclavegw.siteFile" . | toJson }}
workloads.nft: {{ include "enclavegw.firewall" . | toJson }}
{{- end -}}
