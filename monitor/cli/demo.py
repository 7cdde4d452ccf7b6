"""`toolwatch demo`: `serve`, with an example agent and a stand-in for the judge."""

import logging
import os
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import click
from click.core import ParameterSource

from monitor import demo
from monitor.cli import options
from monitor.demo import judge
from monitor.demo.traffic import Traffic
from monitor.errors import InputError
from monitor.judge.model import Model
from monitor.roles.serve import serve
from monitor.runtime import logs
from monitor.settings import Settings
from monitor.trajectory import Json


@click.command("demo")
@options.with_settings(*options.FLAGS)
def command(settings: Settings) -> None:
    """Run `serve` with an example agent that sends live traffic, and soon ships a bad version.

    It needs no key: without --judge-model, a scripted stand-in gives the verdicts. The flags are those of `serve`,
    with other defaults: a rubric for that agent, --settle 1, a temporary --data-dir and, with --redis-url, the
    namespace toolwatch-demo.
    """
    options.refuse_unknown_variables()
    logs.configure()
    if "receive" not in settings.roles or settings.tls_cert or 0 in (settings.http_port, settings.web_port):
        raise InputError("the example agent needs the receive role, no --tls-cert, and HTTP and web ports other than 0")
    with ExitStack() as stack:
        settings = _unless_given(settings, settle=1.0, rubrics=Path(demo.__file__).with_name("rubric.yaml"))
        if settings.redis_url:
            settings = _unless_given(settings, namespace="toolwatch-demo")
        else:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="toolwatch-demo-"))
            settings = _unless_given(settings, data_dir=Path(scratch))
        _bypass_proxies(settings.host)
        if scripted := not settings.judge_model:
            settings = replace(settings, judge_model=judge.MODEL, judge_api_base=stack.enter_context(judge.serving()))
            settings = _unless_given(settings, judge_tokens_per_hour=20_000_000)
        click.echo("Starting the demo. This takes a few seconds.")
        Model(settings, scripted=scripted)  # Left to load behind the first rush of traffic, it would miss the story.

        headers = {"authorization": f"Bearer {settings.otlp_token}"} if settings.otlp_token else {}
        otlp, web = _url(settings.host, settings.http_port), _url(settings.web_address, settings.web_port)
        traffic = Traffic(f"{otlp}/v1/traces", headers, web, click.echo)
        # At Ctrl-C the receiver stops first, and the SDK would complain of it.
        logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)
        stack.callback(traffic.stop)

        def begin() -> None:
            click.echo(_welcome(settings, web, scripted))
            traffic.start()

        serve(settings, scripted_judge=scripted, on_ready=begin)


def _unless_given(settings: Settings, **defaults: Json) -> Settings:
    source_of = click.get_current_context().get_parameter_source
    return replace(settings, **{name: v for name, v in defaults.items() if source_of(name) is ParameterSource.DEFAULT})


def _reachable(host: str) -> str:
    return {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host)


def _url(host: str, port: int) -> str:
    host = _reachable(host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _bypass_proxies(host: str) -> None:
    given = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = ",".join(filter(None, [given, "127.0.0.1", _reachable(host)]))


def _welcome(settings: Settings, web: str, scripted: bool) -> str:
    verdicts = "scripted by a stand-in; --judge-model gives real ones" if scripted else f"from {settings.judge_model}"
    store = (
        f"--redis-url ... --namespace {settings.namespace}" if settings.redis_url else f"--data-dir {settings.data_dir}"
    )
    return f"""
The Toolwatch demo is running: a shop's support agent is answering made-up customers.
The judge's verdicts are {verdicts}.

Open {web}/ in a browser. Within a minute a bad version ships. Then:

  1. See what changed, down to the sentence that left the prompt:  {web}/drift
  2. Open the problem at the top of the list:                      {web}/queue
  3. Click "Make this a rule" there, to see what a rule would have caught.

Prometheus would scrape {web}/metrics
Commands such as `toolwatch accept` reach it with {store}
Ctrl-C stops it.
"""
