"""Large graphs load, and those past a limit are refused before they are built."""

import random
from dataclasses import replace

import pytest

from harness.graphs import PACKAGE
from harness.resource_limits import LIMIT_COMMAND


def tower(base, step, height):
    """Classes C0 to C`height`, each made of the one below it."""
    levels = (f"elementclass C{i + 1} {{ {step.replace('BELOW', f'C{i}')} }}" for i in range(height))
    return f"elementclass C0 {{ {base} }} {''.join(levels)}"


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("{" * 100_000, "more than 64 levels"),
        (tower("Idle", "BELOW", 70), "more than 64 levels"),
        (tower("Idle", "BELOW; BELOW", 60), "more than 500000 elements"),
        (tower("a, b :: Idle; a[0-4095] => b", "BELOW; BELOW", 10), "more than 1000000 connections"),
        (tower("$a | Idle($a)", "$a | BELOW($a$a)", 60) + "C60(0123456789)", "more than 128 MiB"),
        ("define($a $a$a); Idle($a)", "a variable refers to itself"),
        (f"define($a {'$b' * 999}, $b {'$c' * 999}, $c {'$d' * 999}, $d); Idle($a)", "more than 128 MiB"),
        ("Idle[4096] -> Discard", "more than 4096 ports"),
        ("Idle[0-99999999999999999999] -> Discard", "more than 4096 ports"),
        (" " * (64 * 2**20 + 1), "more than 64 MiB"),
    ],
    ids=["braces", "classes", "elements", "connections", "text", "cycle", "empty values", "port", "range", "file"],
)
def test_a_graph_past_a_limit_is_refused(mini, graph, message):
    assert message in replace(mini, caps=LIMIT_COMMAND).refusal(graph)


def test_only_the_first_errors_are_reported(mini):
    assert mini.refusal("Idle(1);" * 1000).count("too many arguments") == 20


def test_a_hundred_thousand_sas_load(mini):
    sas = "".join(
        f"ManualSA(esp, DIRECTION in, SPI {0x1000 + i}, SUITE aes128gcm16, KEY {i + 1:040x}, LOCAL 192.0.2.1,"
        " REMOTE 192.0.2.2, LOCAL_TS 10.1.0.0/16, REMOTE_TS 10.2.0.0/16);\n"
        for i in range(100_000)
    )
    result = mini.run("-q", "-h", "list", stdin=f"{PACKAGE} esp :: EnclaveESP; {sas}")
    assert result.stdout.startswith("100001\nesp\nManualSA@2\n"), result.stderr


def test_a_long_chain_of_compound_elements_costs_a_packet_nothing(mini):
    wires = " -> Wire" * 20_000
    graph = f"elementclass Wire {{ input -> output }} InfiniteSource(LIMIT 3, STOP true) {wires} -> d :: Discard"
    assert mini.read(graph, ["d.count"]) == {"d.count": "3"}


def test_a_loop_in_the_graph_drops_packets_instead_of_crashing(mini):
    result = mini.run("-h", "c.count", stdin="InfiniteSource(LIMIT 2, STOP true) -> c :: Counter -> c")
    assert (result.returncode, result.stdout) == (0, "2048\n")
    assert result.stderr.count("has the graph a loop?") == 1


SEED_GRAPH = """define ($a 1 , $b "x") ;
    elementclass A { $p , K $k | input -> Strip ($p) -> Unstrip (${k-2}) -> output }
    t , u :: Tee ; Idle -> t [ 0 - 1 ] => A ($a , K 3) , { input -> Counter -> output } -> u ;
    u => Counter , Classifier (0/01%0f !2/?3 , -) [ 1 , 0 ] -> Discard ;
    InfiniteSource (\\<41> , 2) -> Idle"""


def damaged_graphs(count):
    chance = random.Random(1)
    for _ in range(count):
        words = SEED_GRAPH.split()
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(len(words))
            words[at : at + chance.randint(0, 1)] = chance.sample(SEED_GRAPH.split(), chance.randint(0, 1))
        yield " ".join(words)


def test_damaged_graphs_are_run_or_refused(mini):
    assert {mini.run("-q", stdin=graph).returncode for graph in damaged_graphs(300)} == {0, 1}


def test_a_damaged_graph_that_miniclick_takes_is_the_same_on_fastclick(mini, reference):
    for graph in damaged_graphs(600):
        ours = mini.run("-q", "-h", "list", "-h", "*.class", stdin=graph)
        if ours.returncode == 0:
            theirs = reference.run("-q", "-h", "list", "-h", "*.class", stdin=graph)
            assert (theirs.returncode, theirs.stdout) == (0, ours.stdout), graph
