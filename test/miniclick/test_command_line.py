"""The flags of click(1), with its output and its exit codes."""

import signal
import subprocess

import pytest

from enclavegw.devices import dpdk_arguments
from enclavegw.processes import wait_until
from enclavegw_lab.router import Router
from harness.graphs import PACKAGE, read_pcap

GRAPH = "InfiniteSource(abc, ${N-3}, STOP true) -> c :: Counter -> d :: Discard"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["g.click"], "3\n"),
        (["-f", "g.click"], "3\n"),
        (["-fg.click"], "3\n"),
        (["--file=g.click"], "3\n"),
        (["-e", GRAPH], "3\n"),
        (["--expression", GRAPH], "3\n"),
        ([], "3\n"),
        (["-"], "3\n"),
        (["N=5", "g.click"], "5\n"),
        (["g.click", "-j", "1", "N=5"], "5\n"),
        (["-q"], "0\n"),
        (["-Rq"], "0\n"),
        (["--quit", "--allow-reconfigure"], "0\n"),
    ],
)
def test_ways_to_give_a_graph(soft_click, arguments, expected):
    (soft_click.folder / "g.click").write_text(GRAPH)
    result = soft_click.run("-h", "c.count", *arguments, stdin=GRAPH)
    assert (result.returncode, result.stdout) == (0, expected)


@pytest.mark.parametrize(
    ("handlers", "code", "expected"),
    [
        (["c.byte_count"], 0, "9\n"),
        (["c.config"], 0, ""),
        (["config"], 0, GRAPH + "\n"),
        (["c.name", "c.class", "c.config"], 0, "c.name:\nc\n\nc.class:\nCounter\n\nc.config:\n\n"),
        (["InfiniteSource@1.config"], 0, "abc, 3, STOP true\n"),
        (["InfiniteSource@1.data"], 0, "abc"),
        (["?.count"], 0, "c.count:\n3\n\nd.count:\n3\n\n"),
        (["*.byte_count"], 0, "c.byte_count:\n9\n\n"),
        (["Discard.count"], 0, "d.count:\n3\n\n"),
        (["x.count", "c.count"], 1, "c.count:\n3\n\n"),
        (["c.absent"], 1, ""),
        (["c.reset"], 1, ""),
        (["absent"], 1, ""),
    ],
)
def test_handlers_are_printed_at_the_end(soft_click, handlers, code, expected):
    result = soft_click.run("-e", GRAPH, *(f"--handler={handler}" for handler in handlers))
    assert (result.returncode, result.stdout) == (code, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.click"], "absent.click: No such file or directory"),
        (["-e", "Idle", "-e", "Idle"], "router configuration specified twice"),
        (["--bogus"], "unrecognized option"),
        (["-h"], "requires an argument"),
    ],
)
def test_a_wrong_command_line_fails(soft_click, arguments, message):
    result = soft_click.run(*arguments)
    assert result.returncode == 1
    assert message in result.stderr


def test_an_empty_graph_ends_at_once(soft_click):
    result = soft_click.run("-e", "")
    assert result.returncode == 0
    assert "configuration has no elements" in result.stderr


def test_help_lists_the_flags(mini):
    result = mini.run("--help")
    assert result.returncode == 0
    assert "--unix-socket" in result.stdout


@pytest.mark.parametrize("options", [["-j", "2"], dpdk_arguments([], threads=2), ["--simtime"]])
def test_other_flags_and_more_threads_need_fastclick(mini, options):
    assert "needs FastClick" in mini.refusal("Idle", *options)


def test_dpdk_ports_carry_packets(soft_click):
    graph = f"{PACKAGE} InfiniteSource(LIMIT 100, BURST 10, STOP true) -> to :: ToDPDKPort(0)"
    assert soft_click.read(graph, ["to.count"], *dpdk_arguments(["net_null0"])) == {"to.count": "100"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("load", ["Idle", "InfiniteSource -> Discard"])
def test_a_signal_stops_the_driver_cleanly(driver, tmp_path, number, load):
    graph = f'{load}; InfiniteSource(LIMIT 2) -> c :: Counter -> ToDump("{tmp_path}/out.pcap")'
    with Router(driver, graph, options=["-h", "c.count"]) as router:
        wait_until(lambda: router.control.read("c.count") == "2", "two packets")
        router.process.send_signal(number)
        router.control.close()  # which wakes FastClick, if the signal came just before it slept
        assert router.process.wait(30) == 0
        assert router.log == "2\n"
        assert not router.socket_path.exists()
    assert len(read_pcap(tmp_path / "out.pcap")) == 2


def test_a_value_that_cannot_be_printed_is_a_failure(miniclick):
    with open("/dev/full", "w") as full:
        assert subprocess.run([miniclick.program, "-e", GRAPH, "-h", "c.count"], stdout=full).returncode == 1
