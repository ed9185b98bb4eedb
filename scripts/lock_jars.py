"""Resolve the embedded broker's jars and write their checksums to bridge/broker/jars.lock."""

import hashlib
import tempfile
from pathlib import Path

from jgo.maven import MavenContext

# Kafka's own dependencies lack a logging back end, without which even a failed start is silent.
ROOTS = [
    "org.apache.kafka:kafka_2.13:4.4.0",
    "org.apache.logging.log4j:log4j-core:2.26.1",
    "org.apache.logging.log4j:log4j-slf4j-impl:2.26.1",
]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        maven = MavenContext(repo_cache=Path(scratch))
        # The `!` keeps jgo from letting log4j's bill of materials choose Kafka's versions.
        roots, rest = maven.resolver.resolve([maven.create_dependency(f"{root}!") for root in ROOTS])
        lines = []
        for jar in [*roots, *rest]:
            content = jar.artifact.resolve().read_bytes()
            checksum = hashlib.sha256(content).hexdigest()
            lines.append(f"{jar.groupId}:{jar.artifactId}:{jar.version} {len(content)} {checksum}\n")
    (Path(__file__).parent.parent / "bridge/broker/jars.lock").write_text("".join(sorted(lines)))


if __name__ == "__main__":
    main()
