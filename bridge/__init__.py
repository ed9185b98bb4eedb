"""kbridge: typed events into Kafka, answered from memory, and on to subscribers and other systems.

A module whose name starts with an underscore is private. What a package lists in `__all__` is public.
"""

__version__ = "0.1.0"
