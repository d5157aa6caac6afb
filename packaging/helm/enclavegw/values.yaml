# docs/kubernetes.md is the guide. No value is a secret.

# The image from `make image`, with its tag or digest. It is required.
image: ""
imagePullSecrets: []

# `sgx`, or `soft` for a trial. With `soft`, the node can read every key.
backend: sgx

sgx:
  # Whether each pod asks for the resources of Intel's SGX device plugin. Only `soft` can do without them.
  requestResources: true
  # The enclave memory (EPC) that the scheduler reserves for a tenant.
  epc: 128Mi
  # The numbers of the nodes' groups sgx and sgx_prv, which own the SGX devices.
  groups: []
  # A ConfigMap with the key sgx_default_qcnl.conf, which names the PCCS.
  qcnlConfigMap: ""

# Each tenant gets a pod, a Service and a ConfigMap.
tenants: {}
#  acme:
#    publicKey: ed25519:...     # required: as `enclavegw keygen` prints it
#    address: 203.0.113.10      # required: the load balancer's IPv4 address, which peers and the tenant call
#    reaches: [10.96.0.20]      # the addresses and subnets that the tenant's peers may reach; default: none
#    maxTunnels: 1000
#    image: ...                 # these three replace the values of the same name, for this tenant
#    epc: ...
#    resources: ...
#    serviceAnnotations: {}     # for a load balancer that takes its address from an annotation

service:
  annotations: {}
  loadBalancerClass: ""
  # Whether each Service gets node ports. A load balancer that routes the address to a node needs none.
  nodePorts: true

networkPolicy:
  enabled: true
  # Who may read the metrics, as the `from` of a NetworkPolicy. They name each tenant's tunnels.
  metricsFrom: []

# A device plugin's resource for /dev/net/tun. Without one, the pod mounts the node's device.
tunResource: ""

resources:
  requests:
    cpu: 50m
    memory: 96Mi
  limits:
    memory: 1Gi

nodeSelector: {}
tolerations: []
priorityClassName: ""
