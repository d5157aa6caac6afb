"""The Click language means the same on both drivers, and miniclick says where a graph is wrong."""

import pytest

from harness.graphs import PACKAGE, read_pcap

pytestmark = pytest.mark.quick

ONE = "InfiniteSource(LIMIT 1, STOP true)"


def names(click, graph):
    result = click.run("-q", "-h", "list", stdin=graph)
    assert result.returncode == 0, result.stderr
    return " ".join(result.stdout.split()[1:])


def data_sent(click, graph, *options):
    click.read(f"{graph} -> ToDump(out.pcap)", [], *options)
    return read_pcap(click.folder / "out.pcap")[0]


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("Idle -> c :: Counter -> Discard Idle", "Idle@1 c Discard@3 Idle@4"),
        ("a, b :: Idle; c :: Idle, d :: Idle;; Idle, Idle", "a b c d Idle@5 Idle@6"),
        ("Counter@3 :: Idle; Idle -> Counter -> Counter -> Idle", "Counter@3 Idle@2 Counter@4 Counter@5 Idle@5"),
        ("Idle -> { input -> Counter -> output } -> Discard", "Idle@1 Discard@3 @2/Counter@1"),
        ("elementclass A { { Idle }; x :: Idle } A; a :: A", "A@1/x A@1/@1/Idle@1 a/x a/@1/Idle@1"),
        ("elementclass Same Counter; Idle -> Same -> Discard", "Idle@1 Same@2 Discard@3"),
        ("elementclass Idle { inner :: Idle } Idle", "Idle@1/inner"),
        ("elementclass A { Idle } elementclass A { A; A } a :: A", "a/A@1/Idle@1 a/A@2/Idle@1"),
        ("a/b@c_1 :: Idle// comment\n/* ; ) */ d :: Idle", "a/b@c_1 d"),
        ("a :: Idle;\r\n// comment\r\nb :: Idle;\r\n", "a b"),
    ],
)
def test_elements_get_the_same_names_in_the_same_order(soft_click, graph, expected):
    assert names(soft_click, graph) == expected


@pytest.mark.parametrize(
    ("connections", "expected"),
    [
        ("t[0] -> a; t[1] -> b; t[2] -> a; t[2] -> a", ["2", "1"]),
        ("t[0], t[1], t[2] -> a; t[3] -> [0] b", ["3", "1"]),
        ("t[0-2] -> a; t[3, 4] -> b", ["3", "2"]),
        ("t => a, b, b", ["1", "2"]),
        ("t[2, 0, 1] => a, a, b", ["2", "1"]),
        ("t[0, 1] => { input -> Tee => [0] output, [1] output; input[1] -> [1] output } => a, b", ["1", "2"]),
        ("w :: { input -> output }; t[0], t[1] -> w -> { input -> output } -> a; t[2] -> b", ["2", "1"]),
    ],
)
def test_connections_carry_packets(soft_click, connections, expected):
    graph = f"a, b :: Discard; {ONE} -> t :: Tee; {connections}"
    assert list(soft_click.read(graph, ["b.count", "a.count"]).values()) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"""a"b c"'d,e' """, b"ab cd,e"),
        (r'"\t\n\101\x41\\\"\q)"', b'\t\nAA\\"q)'),
        (r"'\n\<41>'", rb"\n\<41>"),
        ("\\<41 4a\n/* 00, ) */ 4B // 00\n>x", b"AJKx"),
        (r'"a\<20 00>"', b"a \0"),
        ('"a\\\nb\\\r\nc"', b"abc"),
        ('/* one, */ "// /* kept */" // two, )\n', b"// /* kept */"),
        ("(a(b))", b"(a(b))"),
        ("$a${a}x$none$", b"11x$none$"),
        ("\"$a\"'$a'", b"1$a"),
        (r'"\$a"', b"$a"),
        ("${a-2}${none-3}${none-$a}", b"131"),
        ("$quoted", b"x y"),
        ('"$quoted"', b'"x y"'),
        ('"$words"', b"p q"),
        ("x$empty$chained", b"x11"),
        (r"\<$digits>", b"AB"),
        ("x /* it's $a */", b"x"),
    ],
)
def test_strings_and_variables_expand_alike(soft_click, text, expected):
    defines = 'define($a 1, $quoted "x y", $words p q, $empty, $chained $a$a, $digits 4142);'
    assert data_sent(soft_click, f"{defines} InfiniteSource(LIMIT 1, STOP true, DATA {text})") == expected


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("{ $a, $b | SOURCE($b$a) }(1, 2)", b"21"),
        ("{ $a, K $k, L $l | SOURCE($a$k$l) }(1, L 3, K 2)", b"123"),
        ("{ $a, __REST__ $rest | SOURCE($a, $rest) }(ab, LENGTH 3, BURST 1)", b"aba"),
        ("{ __REST__ $rest | SOURCE(a, $rest) }", b"a"),
        ("{ $a | define($b $a$a); SOURCE($b) }(1)", b"11"),
        ("define($a 1); { $a | SOURCE($a) }(2)", b"2"),
        ("define($a 1); { define($a 2); SOURCE($a) }", b"2"),
        ("define($a 1); elementclass A { SOURCE($a$b) } { $a, $b | A -> output }(2, 3)", b"1$b"),
        ("{ $a | elementclass A { SOURCE($a) } A -> output }(4)", b"4"),
        ("s :: { SOURCE($late) }; define($late 5); s", b"5"),
        ("define($b $a, $a 1); { SOURCE($b) }", b"1"),
        ("define($a 1, $b $a); { $a | SOURCE($b) }(2)", b"2"),
        ("define($a 7); { define($b $a, $a 1$a); SOURCE($b$a) }", b"717"),
    ],
)
def test_parameters_have_lexical_scope(soft_click, graph, expected):
    source = "elementclass Source { __REST__ $r | InfiniteSource(LIMIT 1, STOP true, DATA $r) -> output }"
    graph = graph.replace("SOURCE", "Source").replace(") }", ") -> output }")
    assert data_sent(soft_click, source + graph) == expected


def test_the_command_line_overrides_only_global_definitions(soft_click):
    graph = "define($a 1, $b $a); { define($c 3); InfiniteSource($a$b$c$d, 1, STOP true) -> output }"
    assert data_sent(soft_click, graph, "a=5", "c=6", "d=7") == b"5537"


@pytest.mark.parametrize("requirement", ["enclavegw", "package enclavegw", 'package "enclavegw", enclavegw'])
def test_a_package_adds_its_classes(soft_click, requirement):
    assert names(soft_click, f"require({requirement}); esp :: EnclaveESP") == "esp"


def test_an_element_argument_is_looked_up_from_the_inside_out(soft_click):
    user = "Idle -> EnclaveESPEncap(esp) -> Discard"
    graph = f"{PACKAGE} esp :: Idle; x :: {{ esp :: EnclaveESP; y :: {{ {user} }} }}"
    assert "x/y/EnclaveESPEncap@2" in names(soft_click, graph)


def test_a_package_is_found_under_a_prefix_and_beside_the_program(mini):
    for path in (f"/nowhere::{mini.driver.package_folder.parent}", ""):
        assert mini.run("-q", stdin=PACKAGE, env={"CLICKPATH": path}).returncode == 0


FAULTS = [
    ("x -> Discard", "undeclared element 'x'"),
    ("x :: Nothing", "unknown element class 'Nothing'"),
    ("x :: Idle; x :: Idle", "redeclaration of element 'x'"),
    ("Counter :: Idle", "class 'Counter' used as element name"),
    ("x :: Idle; { x -> Discard }", "undeclared element 'x'"),
    ("input -> Discard", "undeclared element 'input'"),
    ("1/x :: Idle", "only digits"),
    ("Idle ->", "expected an element, but found the end of the file"),
    ("Idle -> Strip(1", "expected ')'"),
    ("x :: { Idle", "expected '}'"),
    ("Idle }", "found '}'"),
    ("Idle % Idle", "syntax error near '%'"),
    ("Idle[0]", "output ports at the end"),
    ("[0] Idle", "input ports at the start"),
    ("Idle, Idle -> Discard, Discard", "require '=>'"),
    ("Idle[0-2] => Discard, Discard", "3 outputs but 2 inputs"),
    ("c :: Counter", "'c :: Counter' input 0 unused"),
    ("Idle -> c :: Counter [1] -> Discard", "'c :: Counter' has no output 1"),
    ("i :: Idle [1] -> Discard", "'i :: Idle' output 0 unused"),
    ("s :: InfiniteSource -> Discard; s -> Discard", "illegal reuse of 's' push output 0"),
    ("Idle -> x :: { input -> output }", "'x' output 0 unused"),
    ("Idle -> [1] x :: { input -> Discard }", "'x' has no input 1"),
    ("Idle -> { input[1] -> Discard }", "input 0 unused"),
    ("{ output -> Discard }", "'output' has only inputs"),
    ("elementclass A { A }", "'A' cannot be recursive"),
    ("x :: { $a | }", "$a: required argument missing"),
    ("x :: { K $k | }(L 1)", "K: required argument missing"),
    ("x :: { $a | }(1, 2)", "too many arguments"),
    ("x :: { K $k, $a | }(K 1, 2)", "expected positional parameters"),
    ("x :: { $a | define($a 1) }(1)", "'$a' multiply defined"),
    ("define($a 1, $a 2)", "'$a' multiply defined"),
    ("define(a 1)", "expected define($NAME"),
    ("require(package absent)", "requirement 'absent' not available"),
    ("Idle -> s :: Strip -> Discard", "While configuring 's :: Strip':\n  LENGTH: required argument missing"),
    ("Idle -> Strip(1, WIDTH 2) -> Discard", "WIDTH: unknown argument"),
    ("Idle -> Strip(1, 2) -> Discard", "too many arguments"),
    ("Idle -> Strip(-1) -> Discard", "LENGTH: expected a number from 0"),
    ('InfiniteSource(STOP "true") -> Discard', "STOP: expected true or false"),
    ("InfiniteSource(DATA a b) -> Discard", "DATA: expected a string"),
    ("Idle -> Tee(2) -> Discard", "N: expected 1"),
    ("Idle -> Classifier(0/0) -> Discard", "pattern 0: expected"),
    ("Idle -> Classifier(-, -) -> Discard", "expected 1 patterns"),
    ("Idle -> StaticIPLookup(10.0.0.0/8 1) -> Discard", "argument 1: expected an OUTPUT"),
    ("Idle -> StaticIPLookup(10.0/24 0) -> Discard", "argument 1: expected an IPv4 PREFIX"),
    ("Idle -> ICMPError(192.0.2.1, unreachable, transit) -> Discard", "CODE: expected"),
    ("Idle -> HostEtherFilter(2:0:0:0:1) -> Discard", "ETHER: expected an Ethernet address"),
    ("f :: FromDump(absent) -> Discard", "While initializing 'f :: FromDump':\n  absent: No such file"),
]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("fault", "message"), FAULTS)
def test_a_fault_is_reported_with_its_file_and_line(mini, fault, message, newline):
    (mini.folder / "bad.click").write_text(f"/* one\n two */ define($x\n3); // three\n{fault}", newline=newline)
    said = mini.refusal("", "bad.click")
    assert said.startswith("bad.click:4: ")
    assert message in said


@pytest.mark.parametrize("fault", [fault for fault, _ in FAULTS])
def test_fastclick_refuses_the_same_faults(reference, fault):
    reference.refusal(fault)


def test_a_byte_order_mark_is_refused_by_name(mini):
    assert "<stdin>:1: the file starts with a UTF-8 byte-order mark" in mini.refusal("\ufeffIdle")


@pytest.mark.parametrize(
    "graph",
    [
        "Idle -> Queue -> Discard",
        "Script(stop)",
        "Idle -> IPClassifier(tcp) -> Discard",
        "Idle -> (input -> output) -> Discard",
        "Idle -> { [0] -> [0] } -> Discard",
        "elementclass A { Idle || $a | Idle }",
        "require(library other.click)",
        '#line 5 "other"\nIdle',
        "Idle -> CheckIPHeader(BADSRC 192.0.2.255) -> Discard",
        "Idle -> ICMPError(192.0.2.1, redirect) -> Discard",
        "Idle -> IPReassembler => Discard, Discard",
        "Idle -> ToDump(out.pcap.gz)",
        "FromDump(in.pcap, TIMING true) -> Discard",
        "FromDump(-) -> Discard",
    ],
)
def test_what_miniclick_lacks_is_said_to_need_fastclick(mini, graph):
    assert "needs FastClick" in mini.refusal(graph)


def test_the_graph_for_kernel_ports_needs_fastclick(mini, installation):
    assert "needs FastClick" in mini.refusal("", installation.configs / "kernel-ports.click")


@pytest.mark.parametrize(
    "graph",
    [
        "Idle -> Strip(SECRET) -> Discard",
        "Idle -> Strip(1, SECRET) -> Discard",
        "Idle -> Strip(1, SECRET SECRET) -> Discard",
        "Idle -> Classifier(SECRET) -> Discard",
        "Idle -> Strip(1) SECRET)",
        "x :: Nothing(SECRET)",
        "{ Idle }(SECRET)",
        "define(SECRET)",
        PACKAGE + "ManualSA(SECRET)",
    ],
)
def test_no_message_repeats_what_may_be_a_key(mini, graph):
    secret = "c0ffee0123456789abcdef0123456789"
    assert secret[:8] not in mini.refusal(graph.replace("SECRET", secret))
