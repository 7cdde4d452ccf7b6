"""The `toolwatch` command. Each subcommand is a module with a `command`, imported only when it is used."""

from importlib import import_module

import click

from monitor.errors import InputError, Unavailable

_COMMANDS = {
    "serve": "serve",
    "demo": "demo",
    "eval": "evaluate",
    "replay": "replay",
    "drift": "drift",
    "accept": "accept",
    "rubric": "rubric",
    "mcp": "mcp",
    "requeue": "requeue",
    "forget": "forget",
    "export": "export",
    "import": "restore",
}


class _Refusal(click.ClickException):
    exit_code = 2


class _Toolwatch(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"monitor.cli.{_COMMANDS[cmd_name]}").command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (InputError, Unavailable) as error:
            raise _Refusal(str(error)) from error


@click.group(cls=_Toolwatch, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="toolwatch")
def main() -> None:
    """Watch how LLM agents use their tools.

    Exit status: 0 all is well, 1 something is flagged or drifted, 2 bad input.
    """
