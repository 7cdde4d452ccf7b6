"""What particular providers do, each through litellm's own client for that provider."""

import asyncio
import json
import socket
import sys

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from monitor.errors import InputError
from monitor.judge import asking
from monitor.judge.client import ModelClient
from monitor.judge.errors import CallError
from monitor.judge.live import budget
from monitor.judge.model import Model
from monitor.settings import Settings
from tests.support.judging import a_run, until
from tests.support.provider import Fails, Says, Sends, verdicts

LONG = {"instructions": "Check every order twice before you refund it. " * 600}


@pytest.fixture(autouse=True)
def keys_and_loopback_only(monkeypatch):
    """The clouds' libraries know their own hosts, and none may be looked up."""
    look_up = socket.getaddrinfo

    def loopback(host, *rest, **options):
        assert host in ("127.0.0.1", b"127.0.0.1"), host
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback)
    for name in ("ANTHROPIC_API_KEY", "GEMINI_API_KEY", "AZURE_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "a-test-key")
    monkeypatch.setenv("AWS_REGION_NAME", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def judge(provider, rubric):
    async def judge(name, *runs):
        client = ModelClient(
            await Model.load(Settings(judge_model=name, judge_api_base=provider.url.removesuffix("/v1")))
        )
        return [await asking.assess(client, run, rubric) for run in runs or [a_run()]]

    return judge


@pytest.mark.parametrize("name", ["ollama_chat/qwen3", "ollama/qwen3"])
async def test_ollama_is_told_how_much_to_read(judge, provider, name):
    def ollama(request):
        return verdicts(request, tokens=(min(request.tokens, request.body["options"].get("num_ctx", 4096)), 100))

    provider.script = ollama
    (result,) = await judge(name, a_run(**LONG))
    assert provider.requests[-1].tokens > 6000
    assert result.verdicts and result.judging.tokens > 6000


async def test_a_reply_to_a_part_of_the_prompt_is_no_verdict(judge, provider):
    provider.script = lambda request: verdicts(request, tokens=(4096, 100))
    (result,) = await judge("openai/gpt-4o-mini", a_run(instructions=LONG["instructions"] * 2))
    assert (result.verdicts, result.judging.reason, len(provider.requests)) == ((), "prompt_truncated", 1)
    assert "--judge-context-tokens 4096" in result.judging.message and result.judging.tokens == 4196


async def test_a_tokenizer_that_is_better_at_thai_or_a_provider_that_counts_nothing_is_believed(judge, provider):
    for read in (2500, 0):
        provider.script = lambda request, read=read: verdicts(request, tokens=(read, 100))
        assert (await judge("openai/gpt-4o-mini", a_run("กรุณาคืนเงินค่าสินค้าให้ฉันด้วย" * 250)))[0].verdicts


async def test_vertex_signs_in_and_judges(judge, provider, monkeypatch):
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "shop", "client_email": "judge@shop.example"}
    account |= {"private_key": pem.decode(), "token_uri": f"{provider.url}/token"}
    monkeypatch.setenv("VERTEXAI_CREDENTIALS", json.dumps(account))
    assert (await judge("vertex_ai/gemini-2.5-flash"))[0].verdicts
    assert provider.requests[0].headers["authorization"] == "Bearer signed-in"


@pytest.mark.parametrize(
    ("name", "module", "remedy"),
    [
        ("vertex_ai/gemini-2.5-flash", "google.auth", r"google-auth.*toolwatch\[vertex\]"),
        ("azure/judge", "azure.identity", r"azure-identity.*toolwatch\[azure\]"),
    ],
)
async def test_a_missing_library_is_named_at_start_up(rig, monkeypatch, name, module, remedy):
    await Model.load(rig.settings)
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delenv("AZURE_API_KEY")
    monkeypatch.setenv("AZURE_CLIENT_ID", "a-managed-identity")
    rig.configure(judge_model=name)
    rig.start()
    with pytest.RaisesGroup(pytest.RaisesExc(InputError, match=remedy)):
        await rig.workers.pop()


@pytest.mark.parametrize(
    ("name", "reports"),
    [
        ("azure/our-deployment", {"model": "gpt-4o-2024-08-06"}),
        ("litellm_proxy/our-alias", {"headers": {"x-litellm-response-cost": 0.0035}}),
        ("openai/our-alias", {"headers": {"x-litellm-response-cost": 0.0035}}),
    ],
)
async def test_the_dollar_cap_holds_for_a_model_under_another_name(rig, monkeypatch, name, reports):
    monkeypatch.setenv("LITELLM_PROXY_API_KEY", "a-test-key")
    rig.provider.script = lambda request: verdicts(request, **reports)
    runs = await rig.submit(*(a_run() for _ in range(12)))
    rig.configure(judge_model=name, judge_dollars_per_hour=0.01)
    rig.start(2)
    await until(lambda: rig.metric("judge_jobs_total", outcome="judged") >= 2)
    await asyncio.sleep(0.6)
    costs = [run.judging[0].cost_dollars for run in await rig.runs.get_many(run.id for run in runs) if run.verdicts]
    assert len(costs) == len(rig.provider.requests) == 2 and 0.006 < sum(costs) <= 0.01
    assert (await budget.Budget(rig.database, rig.settings).state()).dollars_used == pytest.approx(sum(costs))


async def test_a_reasoning_model_under_another_name_is_cut_off_only_once(judge, provider):
    def thinks(request):
        limit = request.body.get("max_tokens") or request.body["max_completion_tokens"]
        return verdicts(request) if limit > 1500 else Says("", finish_reason="length")

    provider.script = thinks
    assert all(result.verdicts for result in await judge("azure/our-deployment", a_run(), a_run(), a_run()))
    assert len(provider.requests) == 4


async def test_a_schema_too_large_for_anthropic_is_left_out_from_then_on(judge, provider):
    too_large = Fails(400, "The compiled grammar is too large, which would cause performance issues.")
    provider.script = lambda request: too_large if "additionalProperties" in str(request.body) else verdicts(request)
    assert all(result.verdicts for result in await judge("anthropic/claude-sonnet-4-5", a_run(), a_run()))
    assert len(provider.requests) == 3


@pytest.mark.parametrize(("name", "cold"), [("gemini/gemini-3-pro-preview", False), ("gemini/gemini-2.5-flash", True)])
async def test_gemini_3_does_not_get_temperature_0(judge, provider, name, cold):
    assert (await judge(name))[0].verdicts
    assert (provider.requests[0].body["generationConfig"].get("temperature") == 0) is cold


async def test_geminis_retry_delay_is_obeyed(judge, provider):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37s"}]
    error = {
        "code": 429,
        "message": "You exceeded your quota. " * 40,
        "status": "RESOURCE_EXHAUSTED",
        "details": details,
    }
    provider.script = lambda request: Sends(json.dumps({"error": error}, indent=2).encode(), status=429)
    with pytest.raises(CallError) as raised:
        await judge("gemini/gemini-2.5-flash")
    assert (raised.value.reason, raised.value.retry_after, len(provider.requests)) == ("rate_limited", 37, 1)


@pytest.mark.parametrize(
    ("name", "mark"),
    [
        ("anthropic/claude-sonnet-4-5", "cache_control"),
        ("bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0", "cachePoint"),
    ],
)
async def test_what_runs_share_is_marked_for_the_cache_and_counts_as_read(judge, provider, name, mark):
    provider.script = lambda request: verdicts(request, tokens=(60, 100), cached=request.tokens)
    assert all(result.verdicts for result in await judge(name, a_run("First.", **LONG), a_run("Second.", **LONG)))
    first, second = (json.dumps(request.body["messages"]).rpartition(mark)[0] for request in provider.requests)
    assert first == second and "Check every order" in first
    assert mark in json.dumps(provider.requests[0].body["system"])


async def test_a_schema_that_bedrock_rejects_takes_no_request_that_we_do_not_count(judge, provider):
    rejection = Fails(400, "output_config.format: Extra inputs are not permitted")
    provider.script = lambda request: rejection if "outputConfig" in request.body else verdicts(request)
    results = await judge("bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0", a_run(), a_run())
    assert all(result.verdicts for result in results) and len(provider.requests) == 2
