"""What a kubelet would do with the release's pod, as far as a plain process on loopback allows."""

import base64
import json
import subprocess

import httpx2

from tests.plugins.mqtt.mosquitto import free_port
from tests.support import eventually


class Pod:
    """Its volumes are directories under `root`, so a second Pod on the same root finds the first one's data."""

    def __init__(self, release, image, root):
        objects = release.objects()
        self.spec = (objects.get("Deployment") or objects["StatefulSet"])["spec"]["template"]["spec"]
        (self.container,) = self.spec["containers"]
        self._release, self._image, self._root = release, image, root
        self._mounts = {one["name"]: one["mountPath"] for one in self.container["volumeMounts"]}
        self.ports = {one["name"]: free_port() for one in self.container["ports"]}
        self._log = root / "log"
        # A kubelet checks no certificate either.
        self.http = httpx2.Client(verify=False, trust_env=False, timeout=90)

    def __enter__(self):
        for path in self._mounts.values():
            (self._root / path[1:]).mkdir(parents=True, exist_ok=True)
        for volume in self.spec["volumes"]:
            for name, text in self._files_of(volume).items():
                (self._root / self._mounts[volume["name"]][1:] / name).write_text(text)
        self.env = {}
        for source in self.container.get("envFrom", []):
            self.env |= self.secret(source["secretRef"]["name"])
        for one in self.container["env"]:
            reference = one.get("valueFrom", {}).get("secretKeyRef")
            self.env[one["name"]] = self.secret(reference["name"])[reference["key"]] if reference else one["value"]
        scratch = self._root / "tmp"
        env = self._image.env | {name: self._moved(value) for name, value in self.env.items()}
        env |= {"TMPDIR": str(scratch), "JAVA_TOOL_OPTIONS": f"-XX:TieredStopAtLevel=1 -Djava.io.tmpdir={scratch}"}
        assert env["KBRIDGE_HOST"] == "127.0.0.1"
        command = [*self._image.settings["ENTRYPOINT"], *map(self._moved, self.container["args"])]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(command, cwd=self._image.directory, env=env, stdout=log, stderr=log)
        self.url = f"{self.container['readinessProbe']['httpGet']['scheme'].lower()}://127.0.0.1:{self.ports['http']}"
        return self

    def __exit__(self, *exception):
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(self.spec["terminationGracePeriodSeconds"])
        finally:
            self.process.kill()

    def secret(self, name):
        data = self._release.get("secret", name)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _files_of(self, volume):
        if "configMap" in volume:
            return self._release.get("configmap", volume["configMap"]["name"])["data"]
        return self.secret(volume["secret"]["secretName"]) if "secret" in volume else {}

    def _moved(self, value):
        """Mounted paths go under the root, all addresses become loopback, and each declared port a free one."""
        if any(f"{value}/".startswith(f"{path}/") for path in self._mounts.values()):
            return f"{self._root}{value}"
        ports = {str(one["containerPort"]): str(self.ports[one["name"]]) for one in self.container["ports"]}
        return {"0.0.0.0": "127.0.0.1", **ports}.get(value, value)

    def passes(self, probe):
        assert self.process.poll() is None, self._log.read_text()
        asked = self.container[f"{probe}Probe"]["httpGet"]
        try:
            url = f"{asked['scheme'].lower()}://127.0.0.1:{self.ports[asked['port']]}{asked['path']}"
            return self.http.get(url).status_code == 200
        except httpx2.TransportError:
            return False

    def wait_until_ready(self):
        eventually(lambda: self.passes("startup") and self.passes("readiness"), 240)

    def get(self, path, token):
        return self.http.get(self.url + path, headers={"Authorization": f"Bearer {token}"})

    def log(self):
        return [json.loads(line) for line in self._log.read_text().splitlines()]
