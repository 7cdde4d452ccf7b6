import click

from monitor.cli import options
from monitor.roles.serve import serve
from monitor.runtime import logs
from monitor.settings import Settings


@click.command("serve")
@options.with_settings(*options.FLAGS)
def command(settings: Settings) -> None:
    """Receive OTLP, then check, judge and serve each run.

    Each flag is also a variable: --redis-url is TOOLWATCH_REDIS_URL. Secrets are variables only:
    TOOLWATCH_TOKEN, TOOLWATCH_OTLP_TOKEN and TOOLWATCH_REDIS_PASSWORD, or a path in the same name plus _FILE.
    """
    options.refuse_unknown_variables()
    logs.configure()
    serve(settings)
