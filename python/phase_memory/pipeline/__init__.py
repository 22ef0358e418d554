"""What every operation passes through: the gateway, the store's lock, and the audit log."""
