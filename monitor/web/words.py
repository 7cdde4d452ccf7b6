"""Wording that the pages and the API's messages share."""


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun if count == 1 else noun + 's'}"
