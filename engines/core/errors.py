"""The root of foldline's exceptions."""


class FoldlineError(Exception):
    """Every exception that foldline defines derives from this one."""
