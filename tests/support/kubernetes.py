"""A real API server with no nodes, and as much of a kubelet as it takes to run a pod's container as a process."""

import base64
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import yaml

from tests.support.processes import ROOT, Process, eventually, free_port, program

CHART = ROOT / "deploy" / "chart"
FIRST_CHART = ROOT / "tests" / "release" / "stored" / "chart-0.1.0.tgz"
CUSTOM_KINDS = {"PodMonitor": "monitoring.coreos.com/v1", "PrometheusRule": "monitoring.coreos.com/v1"}
CUSTOM_KINDS |= {"ScaledObject": "keda.sh/v1alpha1"}
_TOKEN = "test-admin"
_hosts = itertools.count(2)


def output(*command, stdin=None):
    """What a command prints. Its failure, or a warning such as Pod Security's, raises CalledProcessError."""
    done = subprocess.run([str(part) for part in command], input=stdin, capture_output=True, text=True)
    if done.returncode or "Warning" in done.stderr:
        error = subprocess.CalledProcessError(done.returncode, command, done.stdout, done.stderr)
        error.add_note(done.stderr or done.stdout)
        raise error
    return done.stdout


def render(values=None, release="toolwatch"):
    """The chart's objects by (kind, name), with no cluster."""
    command = [program("helm"), "template", release, CHART, "-n", "prod", "--set", "image.repository=toolwatch"]
    documents = yaml.safe_load_all(output(*command, "-f", "-", stdin=json.dumps(values or {})))
    return {(found["kind"], found["metadata"]["name"]): found for found in documents if found}


def pod_address():
    """Each pod gets a loopback address of its own, so that its ports can be the rendered ones."""
    return f"127.{os.getpid() % 250 + 1}.{os.getpid() // 250 % 250}.{next(_hosts)}"


def certificate(folder, *addresses):
    """Paths of a self-signed certificate and its key."""
    cert, key, names = folder / "tls.crt", folder / "tls.key", ",".join(f"IP:{address}" for address in addresses)
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-keyout", key, "-out", cert]
    output(program("openssl"), *request, "-addext", f"subjectAltName={names}")
    return cert, key


class _Server(Process):
    def __init__(self, command, log, url):
        self._url = url
        super().__init__(command, log)

    def ready(self):
        headers = {"authorization": f"Bearer {_TOKEN}"}
        return httpx.get(self._url, headers=headers, verify=False, trust_env=False).is_success


class Cluster:
    def __init__(self, folder, stack):
        self._folder, self._config = folder, folder / "kubeconfig"
        clients, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
        url, (cert, key) = f"https://127.0.0.1:{port}", certificate(folder, "127.0.0.1")
        (folder / "tokens").write_text(f"{_TOKEN},admin,1,system:masters\n")
        etcd = {
            "data-dir": folder / "etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        }
        apiserver = {
            "etcd-servers": clients,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "tls-cert-file": cert,
            "tls-private-key-file": key,
            "token-auth-file": folder / "tokens",
            "authorization-mode": "RBAC",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-account-issuer": url,
            "service-cluster-ip-range": "10.0.0.0/24",
        }
        for name, flags, probe in (("etcd", etcd, f"{clients}/health"), ("kube-apiserver", apiserver, f"{url}/readyz")):
            command = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
            stack.callback(_Server(command, folder / f"{name}.log", probe).start().kill)
        config = {
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": str(cert)}}],
            "users": [{"name": "test", "user": {"token": _TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self._config.touch(mode=0o600)
        self._config.write_text(json.dumps(config))
        self.create("default", *(_definition(kind, version) for kind, version in CUSTOM_KINDS.items()))
        self.kubectl("default", "wait", "--for=condition=Established", "crd", "--all")

    def kubectl(self, namespace, *arguments, stdin=None):
        options = ["--kubeconfig", self._config, "--cache-dir", self._folder / "cache", "-n", namespace]
        return output(program("kubectl"), *options, *arguments, stdin=stdin)

    def create(self, namespace, *objects):
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl(namespace, "create", "-f", "-", stdin=json.dumps(listed))

    def objects(self, namespace, kinds):
        listed = json.loads(self.kubectl(namespace, "get", kinds, "-o", "json"))["items"]
        return {(found["kind"], found["metadata"]["name"]): found for found in listed}

    def restricted_namespace(self, name):
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        self.create(name, namespace, {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})
        return name

    def helm(self, verb, namespace, values, *flags, chart=CHART):
        command = [program("helm"), verb, "toolwatch", chart, "--kubeconfig", self._config, "-n", namespace, *flags]
        return output(*command, "--set", "image.repository=toolwatch", "-f", "-", stdin=json.dumps(values))

    def uninstall(self, namespace):
        output(program("helm"), "uninstall", "toolwatch", "--kubeconfig", self._config, "-n", namespace)

    def admit(self, namespace, workload):
        """The pod that a workload's controller would create. Pod Security is enforced on pods alone."""
        pod = {"apiVersion": "v1", "kind": "Pod", **json.loads(json.dumps(workload["spec"]["template"]))}
        pod["metadata"]["name"] = workload["metadata"]["name"]
        for name in (claim["metadata"]["name"] for claim in workload["spec"].get("volumeClaimTemplates", [])):
            pod["spec"].setdefault("volumes", []).append({"name": name, "persistentVolumeClaim": {"claimName": name}})
        dry_run = ["create", "--dry-run=server", "-o", "json", "-f", "-"]
        return json.loads(self.kubectl(namespace, *dry_run, stdin=json.dumps(pod)))


def _definition(kind, api_version):
    (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": versions,
        },
    }


def image_defaults():
    """The entry point and the TOOLWATCH_ variables that the Dockerfile sets."""
    dockerfile = (ROOT / "Dockerfile").read_text()
    entry_point = json.loads(re.search(r"^ENTRYPOINT (.*)", dockerfile, re.MULTILINE)[1])
    return entry_point, dict(re.findall(r"(TOOLWATCH_\w+)=(\S+)", dockerfile))


class Container(Process):
    """A pod's sidecar, or else its container. Only addresses, host names and mount paths differ from the pod's."""

    def __init__(self, cluster, pod, folder, *, hosts=None, address=None):
        self.spec = (pod["spec"].get("initContainers") or pod["spec"]["containers"])[0]
        self.address = address or pod_address()
        self.http = httpx.Client(base_url=f"http://{self.address}:4319", trust_env=False, timeout=30)
        self._sources = cluster.objects(pod["metadata"]["namespace"], "configmaps,secrets")
        folder = folder / self.address
        self.mounts = {mount["mountPath"]: folder / mount["name"] for mount in self.spec["volumeMounts"]}
        self._mount(folder, pod["spec"]["volumes"])
        places = {"0.0.0.0": self.address, "--host=127.0.0.1": f"--host={self.address}", **(hosts or {}), **self.mounts}
        place = re.compile("|".join(rf"(?<![\w/])(?://)?{re.escape(name)}" for name in places))

        def localised(text):
            return place.sub(lambda at: at[0].replace(name := at[0].removeprefix("//"), str(places[name])), text)

        entry_point, image_variables = image_defaults()
        self.variables = self._variables(image_variables)
        name, *arguments = map(self._expand, [*self.spec.get("command", entry_point), *self.spec["args"]])
        self._environment = {name: localised(value) for name, value in self.variables.items()}
        self._environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        super().__init__([program(name), *map(localised, arguments)], folder / "log", self._environment)

    def ready(self):
        return all(self._passes(probe) for name, probe in self.spec.items() if name.endswith("Probe"))

    def _passes(self, probe):
        if "exec" in probe:
            return not subprocess.run(probe["exec"]["command"], env=self._environment, capture_output=True).returncode
        target = probe.get("httpGet") or probe["tcpSocket"]
        port = {port["name"]: port["containerPort"] for port in self.spec["ports"]}.get(target["port"], target["port"])
        if "httpGet" in probe:
            return self.http.get(f"http://{self.address}:{port}{target['path']}").is_success
        with socket.socket() as connection:
            return connection.connect_ex((self.address, port)) == 0

    def _data(self, kind, name, optional=False):
        if optional and (kind, name) not in self._sources:
            return {}
        data = self._sources[kind, name]["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()} if kind == "Secret" else data

    def _variables(self, variables):
        self.variables = variables
        for source in self.spec.get("envFrom", []):
            kind, reference = ("Secret", "secretRef") if "secretRef" in source else ("ConfigMap", "configMapRef")
            variables |= self._data(kind, **source[reference])
        for entry in self.spec["env"]:
            match entry.get("valueFrom"):
                case None:
                    variables[entry["name"]] = self._expand(entry["value"])
                case {"fieldRef": {"fieldPath": "status.podIP"}}:
                    variables[entry["name"]] = self.address
                case {"secretKeyRef": {"key": key, **secret}}:
                    if key in (data := self._data("Secret", **secret)) or not secret.get("optional"):
                        variables[entry["name"]] = data[key]
        return variables

    def _expand(self, text):
        return re.sub(r"\$\$|\$\((\w+)\)", lambda at: self.variables.get(at[1], at[0]) if at[1] else "$", text)

    def _mount(self, folder, volumes):
        for volume in volumes:
            files = {}
            if source := volume.get("configMap"):
                files = self._data("ConfigMap", source["name"], source.get("optional"))
            elif source := volume.get("secret"):
                files = self._data("Secret", source["secretName"])
            # As the kubelet lays them out: each file is a link into a hidden folder.
            (folder / volume["name"] / "..data").mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                (folder / volume["name"] / "..data" / name).write_text(text)
                (folder / volume["name"] / name).symlink_to(f"..data/{name}")

    def send(self, message, *, scheme="http", **options):
        url, headers = f"{scheme}://{self.address}:4318/v1/traces", {"content-type": "application/x-protobuf"}
        headers |= options.pop("headers", {})
        return httpx.post(url, content=message.SerializeToString(), headers=headers, trust_env=False, **options)

    def wait_for(self, count, where=lambda run: True):
        """The runs that this web container lists, once so many pass the test."""
        headers = {"authorization": f"Bearer {self.variables['TOOLWATCH_TOKEN']}"}

        def listed():
            runs = self.http.get("/api/v1/trajectories", headers=headers).raise_for_status().json()["trajectories"]
            return sum(map(bool, map(where, runs))) >= count and runs

        return eventually(listed)


class PostgresContainer(Container):
    """Postgres refuses to run as root, and no other user can enter pytest's folders, so it gets a folder of its own."""

    def __init__(self, cluster, pod, folder, **options):
        super().__init__(cluster, pod, folder, **options)
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        programs = Path(debian[-1] if debian else program("initdb")).parent
        self._environment["PATH"] = os.pathsep.join([str(programs), self._environment["PATH"]])
        if os.geteuid() == 0:
            output("chown", "-R", "postgres", folder)
            self.command[:0] = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]

    def kill(self):
        self.process.send_signal(signal.SIGQUIT)  # As abrupt as SIGKILL, but its children and shared memory go too.
        self.process.wait()

    def sql(self, statement, password=None):
        command = ["psql", "-XAt", "-h", self.address, "-U", "toolwatch", "-c", statement]
        environment = self._environment | {"PGPASSWORD": password or self.variables["PASSWORD"]}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.strip()
