"""Probes and status. The probes never wait for Kafka or for a thread."""

from typing import Any

from fastapi import APIRouter, Response

from bridge import __version__
from bridge.errors import Unavailable
from bridge.server._http import TheBridge, json_response
from bridge.server._shapes import PROBLEMS, Info

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def alive() -> dict[str, bool]:
    """Answers for as long as the process works."""
    return {"alive": True}


@router.get("/readyz", responses=PROBLEMS)
async def ready(bridge: TheBridge) -> dict[str, bool]:
    """Answers 503 unless every stream's cache is caught up with Kafka."""
    if problems := bridge.problems():
        raise Unavailable("; ".join(f"{name}: {problem}" for name, problem in problems.items()))
    return {"ready": True}


@router.get("/v1/info")
async def info(bridge: TheBridge) -> Info:
    return Info(version=__version__, kafka=bridge.cluster.address)


@router.get("/v1/status", response_model=dict[str, Any])
def status(bridge: TheBridge) -> Response:
    """Each cache with its size and subscribers, and each plugin with its state and last error."""
    return json_response(bridge.status())
