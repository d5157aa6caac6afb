"""A relative path in the operator's own graph is found beside that graph, though the router runs elsewhere."""

from enclavegw.graphs import flat
from harness import operating

FIREWALL = "Idle -> {} :: EnclaveFirewall(RULES {}) -> Discard;\n"


def test_rules_are_found_beside_a_graph_and_otherwise_in_the_run_folder(open_testbed, driver):
    with open_testbed(driver, "soft") as testbed:
        gateway, own = testbed.gateway, testbed.gateway.folder / "my graphs"
        own.mkdir()
        (own / "a.rules").write_text("allow tcp\n")
        gateway.enclavegw("keygen", "tenant.key")
        gateway.enclavegw("rules", "sign", "my graphs/a.rules", "--version", "7")
        testbed.start_gateway(start="respond")
        generated = (gateway.run_folder / "gateway.click").read_text()
        (gateway.run_folder / "b.signed").write_bytes((own / "a.signed").read_bytes())

        (own / "swapped.click").write_text(generated + FIREWALL.format("beside", "a.signed"))
        operating.run(testbed, "swap", "my graphs/swapped.click")
        with gateway.router() as router:
            assert router.read_json("beside.rules")["version"] == 7

        functions = FIREWALL.format("quoted", '"a.signed"') + FIREWALL.format("in_run_folder", "b.signed")
        (own / "named.click").write_text(generated + functions)
        with (gateway.folder / "site.toml").open("a") as site:
            site.write('[router]\ngraph = "my graphs/named.click"\n')
        operating.run(testbed, "apply")
        with gateway.router() as router:
            assert [router.read_json(f"{name}.rules")["version"] for name in ("quoted", "in_run_folder")] == [7, 7]


def test_what_names_nothing_beside_the_graph_is_left_as_it_is(tmp_path):
    (tmp_path / "state").mkdir()
    text = '// the RULES\nstate :: EnclaveFirewall(RULES "", IMAGES absent);\n'
    (tmp_path / "graph").write_text(text)
    assert flat.read_text(tmp_path / "graph") == text
