"""What a job does for a reasoning model."""

import pytest

import winnow
from api_server import ApiServer
from scripted import rows


@pytest.mark.parametrize("ids", [{}, {"id": "p"}])
def test_a_system_column_is_the_system_prompt(tmp_path, ids):
    problems = [{"problem": "2 + 2?", "answer": "4", "system": "Be brief.", **ids}]
    with ApiServer(lambda _: "4") as server:
        job = {"model": "m", "base_url": server.url, "in_process": True}
        winnow.run(problems, out=tmp_path / "new", **job)
        winnow.run(problems, out=tmp_path / "flag", system="Be kind.", **job)
        # As the first release made its runs, which go on as they began.
        winnow.run(problems, out=tmp_path / "old", system_column="none", **job)
        winnow.run(problems, out=tmp_path / "old", n=2, **job)
    first_turns = [arrival.body["messages"][0]["content"] for arrival in server.arrivals]
    assert first_turns == ["Be brief.", "Be kind.", "2 + 2?", "2 + 2?"]
    assert len(rows(tmp_path / "old", "problems")) == 1
