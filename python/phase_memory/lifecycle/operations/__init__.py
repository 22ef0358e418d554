"""The work of the runtime's methods. Each function takes a session and returns an outcome."""
