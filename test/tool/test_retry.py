"""How long the tenant's commands wait for a host."""

from types import SimpleNamespace

import pytest

from enclavegw import Code, Failure
from enclavegw.tenant import retry


@pytest.mark.parametrize(
    ("awaited", "answer", "seconds"),
    [(Code.NOT_READY, Code.NOT_READY, 30), (Code.QUOTING, Code.QUOTING, 120), (Code.NOT_READY, Code.NO_ANSWER, 0)],
)
def test_the_wait_is_bounded_and_ends_with_the_hosts_cause(monkeypatch, capsys, awaited, answer, seconds):
    pauses = []
    monkeypatch.setattr(retry, "time", SimpleNamespace(monotonic=lambda: sum(pauses), sleep=pauses.append))

    def ask():
        raise Failure("its cause", answer)

    with pytest.raises(Failure, match="its cause"):
        retry.retry_while(awaited, "gateway", ask)
    assert seconds <= sum(pauses) <= seconds + 1
    assert capsys.readouterr().err.count("gateway: its cause; waiting") == bool(seconds)
