"""For each instrumentation, the setting that brings back what is missing from its spans."""

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_LATEST = "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental"
_TEMPO_LIMIT = 2048  # Bytes; its default.
_TRACELOOP = "Set TRACELOOP_TRACE_CONTENT=true."
_VERCEL = "Leave recordInputs and recordOutputs on in the call's telemetry options."

# By the start of the instrumentation scope's name; the first that fits is used.
_CONTENT = {
    "opentelemetry.instrumentation.openai_v2": f"Set {_LATEST} and {_CAPTURE}=span_only.",
    "opentelemetry.instrumentation.openai_agents": f"Set {_CAPTURE}=span_only; keep trace_include_sensitive_data.",
    "opentelemetry.instrumentation.genai": f"Set {_CAPTURE}=span_only.",
    "opentelemetry.util.genai": f"Set {_LATEST} and {_CAPTURE}=span_only.",
    "opentelemetry.instrumentation.": _TRACELOOP,
    "traceloop": _TRACELOOP,
    "gcp.vertex.agent": f"Set {_CAPTURE}=SPAN_ONLY.",
    "pydantic-ai": "Pass InstrumentationSettings(include_content=True).",
    "agent_framework": "Call enable_instrumentation(enable_sensitive_data=True).",
    "openinference": "Unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and any other OPENINFERENCE_HIDE_*.",
    "openlit": "Call openlit.init(capture_message_content=True).",
    "haystack": "Set HAYSTACK_CONTENT_TRACING_ENABLED=true.",
    "langsmith": "Unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS.",
    "langfuse": "Leave capture_input and capture_output on, and let the mask function pass messages.",
    "mlflow": "Remove any span processor that clears inputs and outputs from mlflow.tracing.configure().",
    "strands": "Keep span events: Strands puts its content there, and a Collector may be dropping them.",
    "autogen": "AutoGen's spans have no content. Instrument its model client too, with "
    f"opentelemetry-instrumentation-genai-openai and {_CAPTURE}=span_only.",
    "com.anthropic.claude_code": "Claude Code never records the model's input. For the rest, set OTEL_LOGS_EXPORTER="
    "otlp, OTEL_LOG_USER_PROMPTS=1, OTEL_LOG_TOOL_DETAILS=1 and OTEL_LOG_TOOL_CONTENT=1.",
    "codex": "Codex never records the model's input or output. For the rest, set exporter and log_user_prompt under "
    "[otel] in its config.toml.",
    "org.springframework": "Spring AI puts no messages on spans. For arguments and results, set "
    "spring.ai.tools.observations.include-content=true.",
    "pipecat": "Pipecat has no setting for this: a call shows only in the next model call's input.",
    "litellm": f"Leave turn_off_message_logging off; with LITELLM_OTEL_V2, set {_CAPTURE}=span_only.",
    "com.anthropic.sdk": "The Anthropic SDK's spans have no content. Add openinference-instrumentation-anthropic.",
}
_DEFINITIONS = {
    "opentelemetry.instrumentation.openai_agents": "This instrumentation never sends them. "
    "Use opentelemetry-instrumentation-genai-openai-agents with opentelemetry-instrumentation-genai-openai.",
    **dict.fromkeys(
        ("opentelemetry.instrumentation.openai_v2", "opentelemetry.util.genai"),
        f"Use opentelemetry-instrumentation-genai-openai with {_CAPTURE}=span_only; openai-v2 never sends them.",
    ),
    **dict.fromkeys(
        ("com.anthropic.claude_code", "codex", "any_agent", "openinference.instrumentation.claude_agent_sdk"),
        "This instrumentation has no setting that sends them.",
    ),
    "strands": f"Set {_LATEST},gen_ai_tool_definitions.",
    **{scope: _CONTENT[scope] for scope in ("gcp.vertex.agent", "autogen", "com.anthropic.sdk", "agent_framework")},
    "opentelemetry.instrumentation.genai": _CONTENT["opentelemetry.instrumentation.genai"],
    "openinference": "Instrument the model client too, and unset any OPENINFERENCE_HIDE_* variable.",
}

UNKNOWN_CONVENTION = (
    "Record them under OpenTelemetry's GenAI names, or rename them in a Collector; docs/agents.md lists the names."
)
COUNT_LIMIT = "Set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=10000; the default is 128."
LOST_SPANS = "Export every span of a trace: sample whole traces, flush at exit, and raise OTEL_BSP_MAX_QUEUE_SIZE."
LONE_SPAN = (
    "Open one span around each user turn, as in `with tracer.start_as_current_span('turn'):`. "
    "If the framework is instrumented as well as its model client, turn the client's instrumentor off."
)
NO_ACTIVITY = "Instrument the agent's framework or its model client; docs/agents.md has the lines for each."


def for_length_limit(limit: int) -> str:
    in_sdk = "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT"
    if limit == _TEMPO_LIMIT:
        return f"If the spans came through Tempo, raise its max_attribute_bytes. Otherwise raise or unset {in_sdk}."
    return f"Raise or unset {in_sdk}."


def for_content(scope: str) -> str:
    if scope in ("ai", "gen_ai"):
        return _VERCEL
    return _look_up(_CONTENT, scope) or f"Turn on content capture; for OpenTelemetry's own, set {_CAPTURE}=span_only."


def for_definitions(scope: str) -> str:
    return _look_up(_DEFINITIONS, scope) or "Record gen_ai.tool.definitions, with parameters, on model or agent spans."


def _look_up(fixes: dict[str, str], scope: str) -> str | None:
    return next((fix for prefix, fix in fixes.items() if scope.startswith(prefix)), None)
