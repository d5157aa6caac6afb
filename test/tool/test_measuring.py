"""Reading the measurements from a build's images."""

from enclavegw.storing import store
from enclavegw.tenant.measurement import BUILD_ID_NOTE, measure


def test_an_image_that_is_replaced_while_a_command_runs_is_measured_again(tmp_path):
    for build_id in (b"a" * 20, b"b" * 20):
        store(tmp_path / "ike.soft.so", BUILD_ID_NOTE + build_id)
        assert measure(tmp_path) == {("soft", "ike"): [build_id + bytes(12)]}
