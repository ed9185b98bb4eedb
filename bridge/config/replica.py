"""The `replica` section of the configuration."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field

from bridge.documents import Duration, StrictModel


class ReplicaSettings(StrictModel):
    """What this process keeps on its disk, and how other replicas reach it."""

    checkpoints: bool = True
    """Whether caches are written to the data directory, so that a start reads only what came since."""
    checkpoint_interval: Annotated[Duration, Field(gt=timedelta(0))] = timedelta(minutes=5)
    """How often a cache that has changed is written. It is written at shutdown too."""
    url: Annotated[str, Field(pattern=r"^https?://[^/@?#\s]+$", max_length=200)] | None = None
    """Where other replicas reach this one for striped streams, such as `http://10.0.0.5:8080`."""
