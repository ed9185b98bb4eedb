"""kbridge: typed events into Kafka, answered from memory, and on to subscribers and other systems.

A name is public if a module lists it in `__all__`. All else is private, whatever it is called.
"""

__all__ = ["__version__"]
__version__ = "0.1.0"
