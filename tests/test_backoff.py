from bridge.backoff import Backoff


def delay_after(failures):
    backoff = Backoff(0.2, 30)
    return [backoff.next_delay() for _ in range(failures)][-1]


def test_backing_off_doubles_with_jitter_up_to_a_bound():
    for failures, longest in ((1, 0.2), (2, 0.4), (5, 3.2), (2000, 30)):
        delays = {delay_after(failures) for _ in range(20)}
        assert len(delays) > 1
        assert all(longest / 2 <= delay <= longest for delay in delays)


def test_a_reset_goes_back_to_the_first_delay():
    backoff = Backoff(0.2, 30)
    for _ in range(10):
        backoff.next_delay()
    backoff.reset()
    assert 0.1 <= backoff.next_delay() <= 0.2
