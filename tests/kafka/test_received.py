import pytest

from bridge.kafka import Received, Topic


@pytest.mark.parametrize("missing", [0, 3])
def test_each_message_has_its_own_place_though_partitions_take_turns(kafka, name, missing):
    kafka.create(name, partitions=3)
    kafka.write(name, *({"value": b"v", "partition": at % 3} for at in range(600)))
    messages = kafka.read(name)
    first, second, third = ([one for one in messages if one.partition() == at] for at in range(3))
    raw = [*first[:4], *second[:2], *second[2 + missing :], *first[4:], third[3]]
    received = Received(Topic(name, "any", 3), raw)
    assert received.sequences().tolist() == [one.offset() * 3 + one.partition() for one in raw]
    assert received.next_offsets() == {0: 200, 1: 200, 2: 4}
