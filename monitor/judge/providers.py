"""What particular providers need, and litellm does not do for us."""

import importlib
import os
import re
from collections.abc import Mapping

from monitor.errors import InputError
from monitor.judge.prompt import Prompt
from monitor.trajectory import Json

_GEMINI_3_OR_LATER = re.compile(r"gemini-(?:[3-9]|\d\d|[a-z-]+-latest)")
_CACHE = {"cache_control": {"type": "ephemeral"}}


def check_library(provider: str, model: str) -> None:
    """litellm imports a cloud's sign-in library only in mid-call, where a missing one looks like an outage."""
    if provider.startswith("vertex_ai"):
        module, package, extra = "google.auth", "google-auth", "vertex"
    elif provider.startswith("azure") and os.environ.get("AZURE_CLIENT_ID") and not os.environ.get("AZURE_API_KEY"):
        module, package, extra = "azure.identity", "azure-identity", "azure"
    else:
        return
    try:
        importlib.import_module(module)
    except ImportError:
        raise InputError(f"the judge model {model!r} needs {package}; run: pip install 'toolwatch[{extra}]'") from None


def options(provider: str, window_tokens: int) -> dict[str, Json]:
    """Arguments for each call."""
    if provider.startswith("ollama"):  # Otherwise it reads 4,096 tokens, and silently drops the start of the prompt.
        return {"num_ctx": window_tokens}
    if provider == "bedrock":
        # Send the schema as a tool. If Bedrock rejects it as an output format, litellm repeats each call unasked.
        return {"model_info": {"supports_native_structured_output": False}}
    return {}


def unwanted_parameters(model: str) -> set[str]:
    """Gemini 3 accepts temperature 0, but may then loop until its reply is cut off."""
    return {"temperature"} if _GEMINI_3_OR_LATER.search(model) else set()


def needs_cache_marks(provider: str, model_info: Mapping[str, Json]) -> bool:
    """Claude and Bedrock cache only what a request marks. Other providers cache a repeated start by themselves."""
    explicit = provider in ("anthropic", "bedrock") or "claude" in model_info.get("key", "")
    return explicit and bool(model_info.get("supports_prompt_caching"))


def messages(prompt: Prompt, *, mark_cache: bool) -> list[Json]:
    system: Json = prompt.system
    user: Json = prompt.user
    if mark_cache and prompt.shared:
        shared, rest = user[: prompt.shared], user[prompt.shared :]
        system = [{"type": "text", "text": system, **_CACHE}]
        user = [{"type": "text", "text": shared, **_CACHE}, {"type": "text", "text": rest}]
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]
