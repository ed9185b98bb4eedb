"""Snowplow's tracker protocol."""

from kbridge_plugins.snowplow.payload import IGLU_URI, snowplow_payload
from kbridge_plugins.snowplow.publisher import Snowplow
