"""What runs on the untrusted host beside the router: supervising, the provisioning port, and sealed state."""
