from bridge.plugin import Delivery
from bridge.streams import Flag


def flag_texts(batch: Delivery) -> list[str | None]:
    """For each event, the names of its flags other than the delete, with commas between."""
    flags = batch.events.flags_or_zeros().tolist()
    texts = {bits: ",".join(str(flag.name) for flag in Flag(bits) if flag != Flag.REMOVE_EVENT) for bits in set(flags)}
    return [texts[bits] or None for bits in flags]
