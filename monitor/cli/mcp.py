"""`toolwatch mcp`"""

import click

from monitor.assistant.client import Api
from monitor.assistant.tools import create_server
from monitor.cli import options
from monitor.settings import Settings


@click.command("mcp")
@click.option("--url", default="http://127.0.0.1:4319", show_default=True, help="Where Toolwatch serves its pages.")
@options.with_settings()
def command(url: str, settings: Settings) -> None:
    """Let a coding assistant read problems, drift and runs, as an MCP server on standard input and output.

    It changes nothing. If the pages need a token, set TOOLWATCH_READ_TOKEN.
    """
    create_server(Api(url, settings.read_token or settings.token)).run()
