"""``--accept`` against the stub of SpatialNP, whose RCov is wrong."""

import re

import pytest

import rbridge
from rbridge._acceptances import AcceptanceFileError, read_acceptances


@pytest.mark.requires_r("base")
@pytest.mark.usefixtures("stub_spatialnp")
def test_entry_accepts_one_difference_while_it_lasts(run_audit, tmp_path):
    path = tmp_path / "accepted.toml"
    path.touch()
    options = ["--accept", path.name]
    code = "SpatialNP::RCov(my.x)"
    status, report, _ = run_audit(code, options=options)
    assert status == 1
    entry = re.search(r'(?s)\[\[accept\]\].*reason = ""', report)[0]
    path.write_text(entry.replace('""', '"Reviewed."'))

    status, report, _ = run_audit(code, options=[*options, "--write", "t.py"])
    assert status == 0
    assert "Accepted in place of 'UNEXPLAINED': Reviewed." in report
    (saved_call,) = rbridge.load_calls(tmp_path / "t.json")
    saved_call.check()

    for other_code, message in [
        (f"{code}; {code}", "(UNEXPLAINED: 1, accepted: 1)"),
        (f"my.x[1] <- my.x[1] + 1e-4; {code}", f"difference has changed: {code}"),
        ("SpatialNP::SSCov(my.x)", f"difference has disappeared: {code}"),
    ]:
        status, report, _ = run_audit(other_code, options=options)
        assert status == 1
        assert message in report


ENTRY = '[[accept]]\ncall = "f(X)"\nverdict = "UNEXPLAINED"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ENTRY + 'reason = " "', "entry 1 needs a reason"),
        (ENTRY + 'reason = "a"\nfeilds = 1', "unknown key 'feilds'"),
        ("[[acept]]", "must hold only"),
        ("[[accept", "Cannot read"),
    ],
)
def test_invalid_file_raises_an_error(text, message, tmp_path):
    path = tmp_path / "accepted.toml"
    path.write_text(text)
    with pytest.raises(AcceptanceFileError, match=message):
        read_acceptances(path)
