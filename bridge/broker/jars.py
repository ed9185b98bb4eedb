"""The broker's jars: fetched once by their Maven coordinates, and checked against the lock at every start."""

import hashlib
import os
import shutil
import ssl
import tempfile
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from bridge.errors import StartError


class Jar(NamedTuple):
    coordinates: str
    size: int
    sha256: str

    @property
    def filename(self) -> str:
        return "-".join(self.coordinates.split(":")[1:]) + ".jar"

    def is_at(self, path: Path) -> bool:
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256


def locked_jars() -> list[Jar]:
    lines = (line.split() for line in Path(__file__).with_name("jars.lock").read_text().splitlines())
    return [Jar(coordinates, int(size), sha256) for coordinates, size, sha256 in lines]


def cache_directory() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kbridge"
    return Path(os.environ.get("KBRIDGE_CACHE_DIR") or shared).absolute() / "jars"


def ensure_jars() -> list[Path]:
    """The path of each jar. One that is missing or damaged is fetched, and appears only once it is whole."""
    directory, jars = cache_directory(), locked_jars()
    if missing := [jar for jar in jars if not jar.is_at(directory / jar.filename)]:
        columns = ("Getting Apache Kafka (once)", BarColumn(), DownloadColumn(), TimeRemainingColumn())
        try:
            directory.mkdir(parents=True, exist_ok=True)
            with (
                tempfile.TemporaryDirectory(dir=directory) as scratch,
                Progress(*columns, console=Console(stderr=True)) as bar,
            ):
                task = bar.add_task("", total=sum(jar.size for jar in missing))
                for jar in missing:
                    _fetch(jar, Path(scratch)).replace(directory / jar.filename)
                    bar.advance(task, jar.size)
        except OSError as error:
            raise StartError(f"cannot write Kafka's jars to {directory}: {error}. Set KBRIDGE_CACHE_DIR") from error
    return [directory / jar.filename for jar in jars]


def _fetch(jar: Jar, scratch: Path) -> Path:
    from jgo.maven import MavenContext, PythonResolver

    local = MavenContext().create_dependency(jar.coordinates).artifact.cached_path
    if local is not None and jar.is_at(local):
        return Path(shutil.copy(local, scratch))
    mirror = os.environ.get("KBRIDGE_MAVEN_MIRROR", "").rstrip("/")
    source = "the mirror in KBRIDGE_MAVEN_MIRROR" if mirror else "Maven Central"
    remotes = {"mirror": mirror} if mirror else None
    maven = MavenContext(PythonResolver(), scratch, [], remotes, timeout=60)
    if bundle := ssl.get_default_verify_paths().cafile:
        # jgo uses requests, which would trust certifi alone and so fail behind a company's proxy.
        os.environ.setdefault("REQUESTS_CA_BUNDLE", bundle)
    try:
        path = maven.create_dependency(jar.coordinates).artifact.resolve()
    except (OSError, RuntimeError) as error:
        # The error's own text is left out: it holds the mirror's address, which may hold a password.
        cause = "it is not there" if isinstance(error, RuntimeError) else type(error).__name__
        raise StartError(
            f"cannot get {jar.filename} from {source} ({cause}). The embedded Kafka needs the network once. "
            "Check the connection and HTTPS_PROXY, name a mirror in KBRIDGE_MAVEN_MIRROR, copy the jars from "
            f"another machine to {cache_directory()}, or use a running Kafka with --kafka HOST:PORT"
        ) from error
    if not jar.is_at(path):
        raise StartError(f"{jar.filename} from {source} does not match its locked SHA-256, so it is not used")
    return path
