"""What a failed check raises."""

from phase_memory.model.errors import AuditError


class LogDamaged(AuditError):
    """A log, checkpoint or proof is not what was signed. The message names the place."""

    code = "log_damaged"
