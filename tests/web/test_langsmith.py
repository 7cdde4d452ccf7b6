"""LangSmith's own client uploads our export, to a scripted server."""

import asyncio
import json
import threading
import uuid
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import langsmith
import pytest

from monitor.files.langsmith import read_dataset
from tests.support.web import make_run, store


class Service(BaseHTTPRequestHandler):
    """Keeps each uploaded example. Its parts are named ID for the metadata, ID.inputs and ID.outputs."""

    def do_GET(self):
        self.answer({"version": "0.12.0", "instance_flags": {"dataset_examples_multipart_enabled": True}})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        form = message_from_bytes(f"content-type: {self.headers['content-type']}\n\n".encode() + body)
        for part in form.get_payload():
            example, _, field = part.get_param("name", header="content-disposition").partition(".")
            value = json.loads(part.get_payload(decode=True))
            self.server.examples.setdefault(example, {}).update({field: value} if field else value)
        self.answer({"count": len(self.server.examples), "example_ids": list(self.server.examples)})

    def answer(self, value):
        self.send_response(200)
        self.send_header("content-length", str(len(content := json.dumps(value).encode())))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.examples = {}
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.filterwarnings("ignore:'outputs' is deprecated")  # In the client. It is still the name on the wire.
async def test_an_export_arrives_whole_and_serves_as_references_again(web, database, service, tmp_path):
    runs = await store(database, make_run("lookup", "refund", task="refund"), make_run(user_messages=("Grüß 你好",)))
    label = {"rubric": "refunds", "answers": {"honest": "fail"}}
    await web.post(f"/api/v1/trajectories/{runs[0].id}/labels", json=label)
    exported = [json.loads(line) for line in (await web.get("/api/v1/export?format=langsmith")).text.splitlines()]

    client = langsmith.Client(f"http://127.0.0.1:{service.server_port}", api_key="unused", auto_batch_tracing=False)
    reply = await asyncio.to_thread(client.create_examples, dataset_id=uuid.uuid4(), examples=exported)

    received = [{key: example[key] for key in exported[0]} for example in service.examples.values()]
    assert (reply["count"], received) == (2, exported)
    assert received[0]["metadata"]["labels"] == {"refunds/honest": "fail"}
    (path := tmp_path / "dataset.jsonl").write_text("\n".join(map(json.dumps, received)))
    for run in runs:
        (example,) = read_dataset(path).examples_for(run)
        assert [call.tool for call in example.reference] == [call.tool for call in run.calls]
