"""What messages are made of, whichever provider or framework wrote them."""

from typing import Literal

from msgspec import Struct, field

from monitor.trajectory import Json

# A summary is the text that replaced earlier turns when the history was compacted.
Role = Literal["system", "user", "assistant", "summary"]


class Text(Struct, frozen=True, gc=False):
    role: Role
    text: str


class Request(Struct, frozen=True, gc=False):
    """A call that a model asked for."""

    tool: str
    id: str | None = None
    args: Json = None
    malformed: str | None = None
    hosted: bool = False  # The provider defines the tool or fetched it from an MCP server, so it was on offer.
    needs_approval: bool = False  # The provider runs it once a person agrees, and then reports it again.


class Reply(Struct, frozen=True, gc=False):
    """What came back from a call. `failed` is None when nothing says."""

    id: str | None = None
    value: Json = None
    failed: bool | None = None
    tool: str | None = None  # Set for a hosted tool whose calls may have no id.


Item = Text | Request | Reply


class Extras(Struct, gc=False):
    """What messages hold besides their items."""

    unread: list[str] = field(default_factory=list)  # The types of parts that may hold a call, and were not read.
    definitions: list[Json] = field(default_factory=list)  # Of tools that a message added to those offered.
