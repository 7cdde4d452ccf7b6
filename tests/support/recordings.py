"""Traces of real frameworks: this repository's recordings, and the captures and cases in ../shared."""

import gzip
from functools import cache
from pathlib import Path

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from monitor.otlp import decode, wire

RECORDINGS = {path.stem: path for path in sorted(Path(__file__).parents[1].glob("reading/recordings/*.jsonl"))}


def requests(path):
    for body in path.read_bytes().splitlines() if path.suffix == ".jsonl" else [path.read_bytes()]:
        is_logs = ".logs." in path.name or body.startswith(b'{"resourceLogs"')
        parse = wire.from_protobuf if path.suffix == ".pb" else wire.from_json
        yield parse(body, ExportLogsServiceRequest if is_logs else ExportTraceServiceRequest)


def gzipped_request(path):
    return ExportTraceServiceRequest.FromString(gzip.decompress(path.read_bytes()))


def records(paths):
    return [record for path in paths for request in requests(path) for record in decode.records(request)]


@cache
def recordings():
    return {name: records([path]) for name, path in RECORDINGS.items()}


@cache
def captures(shared):
    folders = sorted(path.parent for path in (shared / "captures").glob("*/*/expected.json"))
    assert folders
    return {folder: records(sorted(folder.glob("[0-9]*"))) for folder in folders}


@cache
def cases(shared):
    inputs = sorted(shared.glob("cases/reading/*/input.json"))
    return {path.parent: records([path]) for path in inputs if "resourceSpans" in path.read_text()}
