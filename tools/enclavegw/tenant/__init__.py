"""The tenant's part: signing a policy, and handing it to an attested enclave with the credentials."""
