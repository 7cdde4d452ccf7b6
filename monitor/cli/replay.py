import os
from contextlib import closing
from pathlib import Path

import click

from monitor.cli import options
from monitor.cli.progress import ProgressLine
from monitor.cli.terminal import counted, plain
from monitor.dialects import Reading
from monitor.errors import InputError
from monitor.files import FileProblem, Reader
from monitor.files.replay import Replay
from monitor.files.sender import ExportRefused, Sender
from monitor.settings import Settings

_PATIENCE_SECONDS = 300


@click.command("replay")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--to", "url", metavar="URL", required=True, help="OTLP/HTTP receiver, such as http://127.0.0.1:4318.")
@click.option("--new-ids", is_flag=True, help="Give every trace a new id, so that it counts again.")
@options.with_settings("tool_error_pattern")
def command(paths: tuple[Path, ...], url: str, new_ids: bool, settings: Settings) -> None:
    """Send trace files and run files, or folders of them, as OTLP.

    The same files always give the same ids, so Toolwatch counts them once however often they are sent.
    OTEL_EXPORTER_OTLP_HEADERS adds headers, such as a token.
    """
    replay = Replay(os.urandom(16) if new_ids else b"")
    with ProgressLine("Sending") as progress:
        reader = Reader(
            reading=Reading.of(settings),
            on_problem=progress.problem,
            on_progress=progress.advance,
            on_skip=progress.skip,
        )
        with closing(Sender(url, patience_seconds=_PATIENCE_SECONDS, on_wait=progress.say)) as sender:
            for path, request in replay.requests(reader.read(paths)):
                try:
                    sender.send(request)
                except ExportRefused as refusal:
                    progress.problem(FileProblem(path, None, str(refusal)))
    counts = {"run": replay.runs, "span": replay.spans, "log record": replay.logs}
    sent = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    if not sent:
        raise InputError("nothing was sent: no traces or runs could be read")
    click.echo(plain(f"Sent {sent} to {sender.address}."))
    if progress.problems:
        raise InputError(f"not everything arrived; problems listed above: {len(progress.problems)}")
