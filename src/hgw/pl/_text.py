"""Users' names on plots."""


def literal(name: object) -> str:
    """Return `name` so that matplotlib shows it as typed, not as mathematics."""
    return str(name).replace("$", r"\$")
