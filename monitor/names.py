"""Names from traces, such as an agent's or a tool's, in a form of bounded size."""

_LONGEST = 100


def short_name(text: str) -> str:
    """As the drift detector keeps it, and as its links carry it. The detector separates names with tabs."""
    return text[:_LONGEST].replace("\t", " ")
