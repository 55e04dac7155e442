"""Names from a model, on their way to a terminal."""


def for_terminal(text: str) -> str:
    """With control characters, and a path's bytes that are not UTF-8, written with backslashes."""
    from strop import _core  # which imports the errors, and so this, while it loads

    return _core.for_terminal(text.encode(errors="backslashreplace"))
