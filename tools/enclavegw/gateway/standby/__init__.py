"""One machine of a standby pair. keepalived chooses the active one."""
