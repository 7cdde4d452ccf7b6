"""Every setting of `serve`, once. The command line, the environment and the manual all derive from this."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROLES = ("receive", "evaluate", "judge", "web")
MIB = 2**20


def _setting(default: Any, about: str, *, low: float | None = None, high: float | None = None) -> Any:
    return field(default=default, metadata={"about": about, "low": low, "high": high})


def _secret(about: str) -> Any:
    return field(default=None, repr=False, metadata={"about": about, "secret": True})


def _port(default: int, about: str) -> Any:
    return _setting(default, about, low=0, high=65535)


@dataclass(frozen=True, kw_only=True)
class Settings:
    roles: tuple[str, ...] = _setting(ROLES, "Roles to run, comma-separated: receive, evaluate, judge, web.")
    host: str = _setting("127.0.0.1", "Address for OTLP.")
    web_host: str | None = _setting(None, "Address for the pages, API, metrics and probes. Default: --host.")
    grpc_port: int = _port(4317, "Port for OTLP over gRPC.")
    http_port: int = _port(4318, "Port for OTLP over HTTP.")
    web_port: int = _port(4319, "Port for the pages, API, metrics and probes.")
    tls_cert: Path | None = _setting(None, "PEM certificate chain; turns TLS on for both OTLP ports.")
    tls_key: Path | None = _setting(None, "PEM private key for --tls-cert.")

    redis_url: str | None = _setting(
        None, "redis://, rediss://, unix:// or redis+sentinel://HOST:PORT,.../NAME. Default: a private Redis."
    )
    namespace: str = _setting("toolwatch", "Prefix of every Redis key.")
    database_url: str | None = _setting(None, "postgresql:// URL of the history. Default: SQLite in --data-dir.")
    data_dir: Path = _setting(Path(".toolwatch"), "Folder of the private Redis and of the SQLite history.")
    fsync_always: bool = _setting(False, "Have the private Redis write to disk before each answer, not once a second.")
    retention_days: float = _setting(14.0, "Days that a run is kept.", low=0.0001)
    history_gb: float = _setting(10.0, "GiB of the database for runs; clean runs are dropped first.", low=0.0001)
    retention_mb: float = _setting(1024.0, "MiB of Redis for recent runs; clean runs are dropped first.", low=0.01)
    spool_mb: float = _setting(256.0, "MiB of Redis for spans that wait; beyond it, senders get a 503.", low=0.01)
    settle: float = _setting(10.0, "Seconds of quiet, after its root span, that close a run.", low=0)
    idle: float = _setting(300.0, "Seconds of quiet that close a run whose root span never came.", low=0)

    agent_attribute: tuple[str, ...] = _setting((), "Attribute that names the agent, ahead of the usual ones.")
    version_attribute: tuple[str, ...] = _setting((), "Attribute that names the version, ahead of the usual ones.")
    conversation_attribute: tuple[str, ...] = _setting((), "Attribute that names the conversation, likewise.")
    tool_error_pattern: str | None = _setting(None, "RE2 pattern; a call whose result matches it has failed.")
    dispatch_tool: tuple[str, ...] = _setting((), "A tool that runs others, as in execute_tool:name:params.")

    no_redact: bool = _setting(False, "Store and judge text as it came.")
    redact_pattern: tuple[str, ...] = _setting((), "RE2 pattern to redact, besides the built-in ones.")
    redact_key: tuple[str, ...] = _setting((), "JSON key whose value to redact, besides the built-in ones.")

    rubrics: Path | None = _setting(None, "Folder of rubrics, or one rubric. Default: the built-in rubric.")
    drift_baseline: Path | None = _setting(None, "Runs or traces that seed the baseline of agents that have none.")

    judge_model: str | None = _setting(None, "litellm model name, such as openai/gpt-4o-mini. Turns judging on.")
    judge_api_base: str | None = _setting(None, "URL of the judge's provider, if not litellm's default.")
    sample_rate: float = _setting(0.05, "Chance that a clean run is judged; 1 judges every run.", low=0, high=1)
    judge_tokens_per_hour: int = _setting(1_000_000, "Token budget, shared by all replicas.", low=0)
    judge_dollars_per_hour: float = _setting(2.0, "Dollar budget, for models with a known price.", low=0)
    judge_context_tokens: int | None = _setting(None, "Longest prompt and reply. Default: by the model.", low=1000)
    judge_concurrency: int = _setting(64, "Model calls in flight in each process.", low=1)
    judge_timeout: float = _setting(60.0, "Seconds to wait for the judge's reply.", low=0.1)
    conversation_idle: float = _setting(900.0, "Seconds of quiet after which a conversation is judged.", low=0)
    export_endpoint: str | None = _setting(None, "OTLP/HTTP base URL that receives verdicts and findings as events.")

    trace_url: str | None = _setting(None, "Link to your trace backend, with {trace_id} in it.")
    user_header: str | None = _setting(None, "Header in which --trusted-proxy names the signed-in person.")
    trusted_proxy: tuple[str, ...] = _setting((), "Address or network of a proxy whose --user-header is believed.")

    token: str | None = _secret("Bearer token for the API, and the password of the pages.")
    read_token: str | None = _secret("Like the token, but it can only read.")
    feedback_token: str | None = _secret("Bearer token that can only post feedback.")
    otlp_token: str | None = _secret("Bearer token that OTLP senders must present.")
    redis_password: str | None = _secret("Password of Redis, and of its Sentinels.")
    database_password: str | None = _secret("Password of the PostgreSQL user in --database-url.")

    @property
    def web_address(self) -> str:
        return self.web_host or self.host
