"""Sequence numbers, the replay window and lifetimes."""

import random

import pytest

from harness.esp import Sa, datagram, decap, encap, sequence_of

pytestmark = pytest.mark.quick

EPOCH = 1 << 32
KINDS = ["aes256gcm16", "chacha20poly1305", "aes256-sha512", "null-sha256"]


@pytest.mark.parametrize("suite", KINDS)
def test_a_reordered_batch_across_two_to_the_32_opens_whole(click, suite):
    sa = Sa(suite=suite, options={"ESN": "true", "SEQ": EPOCH - 17})
    numbers = random.Random(1).sample(range(EPOCH - 16, EPOCH + 16), 32)
    packets = [datagram(100 + n % 50) for n in numbers]
    outcome = decap(click, sa.receiver(), [sa.encrypt(*pair) for pair in zip(packets, numbers, strict=True)])
    assert (outcome.results, outcome.ecalls, outcome.sas[0]["seq"]) == (packets, 1, EPOCH + 15)


@pytest.mark.parametrize("suite", KINDS)
def test_a_batch_is_sealed_across_two_to_the_32(click, suite):
    sa = Sa(suite=suite, options={"ESN": "true", "SEQ": EPOCH - 17})
    encrypted = encap(click, sa.sender(), [datagram(100)] * 32).results
    assert [sa.decrypt(packet, n) for n, packet in enumerate(encrypted, start=EPOCH - 16)] == [datagram(100)] * 32


def test_the_high_half_is_authenticated(click):
    sa = Sa(options={"ESN": "true", "SEQ": 3 * EPOCH})
    assert decap(click, sa.receiver(), [sa.encrypt(datagram(100), 2 * EPOCH + 1)]).reasons == {"authentication": 1}


def test_a_32_bit_counter_asks_for_a_rekey_early_and_never_wraps(click):
    def after(last_used, count):
        return encap(click, Sa().sender(SEQ=last_used), [datagram(100)] * count)

    assert after(EPOCH // 2, 1).sas[0]["state"] == "active"
    assert after(EPOCH * 3 // 4, 1).sas[0]["state"] == "rekey_due"
    end = after(EPOCH - 3, 5)
    assert [sequence_of(packet) for packet in end.results] == [EPOCH - 2, EPOCH - 1]
    assert (end.reasons, end.sas[0]["state"]) == ({"expired": 3}, "expired")


@pytest.mark.parametrize("window", [64, 100, 1024, 4096])
def test_the_window_is_exactly_as_wide_as_asked(click, window):
    sa, top = Sa(), 10_000
    numbers = [top, top - window + 1, top - window, top, top - window + 1, 0]
    encrypted = [sa.encrypt_raw(datagram(100 + i), n) for i, n in enumerate(numbers)]
    outcome = decap(click, sa.receiver(WINDOW=window), encrypted)
    assert (outcome.results, outcome.reasons) == ([datagram(100), datagram(101)], {"replay": 4})


def test_reordering_by_less_than_the_window_loses_nothing(click):
    sa, generator = Sa(), random.Random(2)
    numbers = sorted(range(1, 401), key=lambda n: n + generator.uniform(0, 63))
    encrypted = [sa.encrypt_raw(datagram(50), n) for n in numbers]
    outcome = decap(click, sa.receiver(WINDOW=64), encrypted + encrypted)
    assert (len(outcome.results), outcome.reasons) == (400, {"replay": 400})


def test_numbers_up_to_seq_count_as_seen(click):
    sa = Sa()
    outcome = decap(click, sa.receiver(SEQ=100), [sa.encrypt(datagram(n), n) for n in (99, 100, 101)])
    assert (outcome.results, outcome.reasons) == ([datagram(101)], {"replay": 2})


def test_life_bytes(click):
    outcome = encap(click, Sa().sender(LIFE_BYTES=300), [datagram(100)] * 5)
    assert (len(outcome.results), outcome.reasons, outcome.sas[0]["state"]) == (3, {"expired": 2}, "expired")
