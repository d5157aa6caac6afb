"""To and from strongSwan's swanctl.conf."""
