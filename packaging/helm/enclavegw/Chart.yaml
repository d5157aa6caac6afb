apiVersion: v2
name: enclavegw
description: An IPsec gateway for each tenant, with its keys in SGX enclaves
type: application
version: 0.2.0
kubeVersion: ">=1.30.0-0"
