from bridge.kafka import Received, Topic


def test_each_message_has_its_own_place_though_partitions_take_turns_and_offsets_are_missing(kafka, name):
    kafka.create(name, partitions=3)
    kafka.write(name, *({"value": b"v", "partition": at % 3} for at in range(30)))
    first, second, third = ([one for one in kafka.read(name) if one.partition() == at] for at in range(3))
    raw = [*first[:4], *second[:2], *second[5:], *first[4:], third[3]]
    received = Received(Topic(name, "any", 3), raw)
    assert received.sequences().tolist() == [one.offset() * 3 + one.partition() for one in raw]
    assert received.next_offsets() == {0: 10, 1: 10, 2: 4}
