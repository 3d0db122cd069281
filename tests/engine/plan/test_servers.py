"""Where each model runs, and which key its server gets. Resolving settings contacts nothing."""

import pytest

import winnow
from api_server import ApiServer
from scripted import MODEL
from winnow.config.job import Job
from winnow.config.models import JUDGE, MODEL_SETTINGS, ROLES, SAMPLER, VERIFIER
from winnow.errors import InputError
from winnow.plan.servers import place_of, with_servers

OPENAI, AZURE = "https://api.openai.com/v1", "https://one.openai.azure.com/openai/v1"
A, B = "https://a.invalid/v1", "https://b.invalid/v1"
ROWS = [{"problem": "1 + 1?", "answer": 2}]


def keys(**values):
    job = with_servers(Job.from_values({"model": "m", "judge_model": "j"} | values))
    assert with_servers(job) == job
    return tuple(job.spec(role).remote.api_key for role in job.roles)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"base_url": A}, ("general", "general")),
        ({"base_url": [A, B]}, ("general", "general")),
        ({"base_url": [A, B], "judge_base_url": B + "/"}, ("general", "general")),
        ({"model": MODEL, "judge_base_url": A}, (None, "general")),
        ({"base_url": A, "judge_base_url": B}, (None, None)),
        ({"base_url": A, "judge_base_url": OPENAI}, (None, "general")),
        ({"base_url": OPENAI, "judge_base_url": B}, ("general", None)),
        ({"base_url": A, "judge_base_url": "http://api.openai.com/v1"}, (None, None)),
        ({"base_url": A, "judge_base_url": "https://api.openai.com.b.invalid"}, (None, None)),
        ({"base_url": A, "judge_base_url": "https://a.invalid/other/v1"}, (None, None)),
        ({"base_url": A, "judge_base_url": AZURE}, (None, "azure")),
        ({"base_url": A, "api_key": "own"}, ("own", "own")),
        ({"base_url": A, "api_key": "own", "judge_base_url": B}, ("own", None)),
        ({"base_url": A, "judge_api_key": "own"}, ("general", "own")),
        ({"base_url": A, "judge_base_url": B, "judge_api_key_env": "MINE"}, (None, "mine")),
        ({"base_url": A, "api_key_env": "none"}, (None, None)),
        ({"model": MODEL, "api_key": "own", "judge_base_url": A}, ("own", "own")),
    ],
)
def test_a_key_goes_to_one_server(monkeypatch, values, expected):
    variables = {"OPENAI_API_KEY": "general", "AZURE_OPENAI_API_KEY": "azure", "MINE": "mine"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert keys(**values) == expected


def test_a_plain_key_is_not_shared_between_two_graders_servers():
    graders = {"judge_base_url": A, "verifier_model": "v", "verifier_base_url": B}
    assert keys(model=MODEL, api_key="own", **graders)[1:] == (None, None)


def test_a_variable_that_is_not_set_is_refused_without_showing_its_name():
    with pytest.raises(InputError, match="--judge-api-key-env names is not set") as refusal:
        keys(base_url=A, judge_api_key_env="sk-pasted-here")
    assert "sk-" not in str(refusal.value)


def test_a_key_over_plain_http_is_warned_of(caplog):
    keys(base_url="http://127.0.0.1:9/v1", api_key="own")
    assert not caplog.text
    keys(base_url="http://a.invalid/v1", api_key="own")
    assert "plain HTTP" in caplog.text


def test_a_401_names_the_flag_and_no_key_is_sent_or_stored(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-general")
    with ApiServer(lambda _: "\\boxed{2}") as sampler, ApiServer(key="sk-general") as judge:
        flags = {"model": "m", "base_url": sampler.url, "out": tmp_path}
        winnow.run(ROWS, **flags)
        sampler.arrivals.clear()
        with pytest.raises(winnow.WinnowError, match=r"401.*--judge-api-key-env"):
            winnow.run(ROWS, out=tmp_path, n=2, judge_model="j", judge_base_url=judge.url)
        own = {"judge_base_url": judge.url, "judge_api_key_env": "OPENAI_API_KEY"}
        run = winnow.run(ROWS, n=3, judge_model="j", **own, **flags)
    assert run.table("judgments").num_rows == 3
    assert sampler.arrivals and "sk-general" not in str([a.headers for a in sampler.arrivals])
    assert "sk-general" not in (tmp_path / "manifest.json").read_text()


def test_a_resumed_run_sends_no_general_key_where_the_first_command_sent_none(
    monkeypatch, tmp_path
):
    with ApiServer(lambda _: "\\boxed{2}") as server:
        winnow.run(ROWS, out=tmp_path, model="m", base_url=server.url, api_key="sk-own")
        monkeypatch.setenv("OPENAI_API_KEY", "sk-general")
        winnow.run(ROWS, out=tmp_path, n=2)
    assert [a.headers["authorization"] for a in server.arrivals] == ["Bearer sk-own", "Bearer none"]


@pytest.mark.parametrize("role", [SAMPLER, JUDGE, VERIFIER], ids=lambda role: role.name)
def test_one_rule_says_where_every_role_runs(role, tmp_path, monkeypatch):
    def place(model, **values):
        own = {role.name_of(name): value for name, value in (values | {"model": model}).items()}
        return place_of(Job(own), role)

    assert [place(name) for name in ("org/m", tmp_path, MODEL)] == ["local", "local", "class"]
    for name in ("org/m", tmp_path, "llama3:latest"):
        assert place(name, base_url=A) == "server"
    assert (place(MODEL, base_url=A), place("m", base_url=A, backend="vllm")) == ("class", "local")
    monkeypatch.setenv("OPENAI_BASE_URL", A)
    assert [place(name) for name in ("m", "org/m", tmp_path)] == ["server", "local", "local"]


def test_a_folder_stays_local_beside_a_served_sampler(tmp_path):
    job = Job({"model": "m", "base_url": A, "judge_model": tmp_path, "verifier_model": "org/v"})
    assert (place_of(job, JUDGE), place_of(job, VERIFIER)) == ("local", "server")


@pytest.mark.parametrize("role", ROLES, ids=lambda role: role.name)
def test_every_role_has_every_setting_as_a_flag_and_in_its_table(role):
    lacking = {name for name in MODEL_SETTINGS if role.name_of(name) not in role.settings()}
    assert lacking <= {"gpu_memory_utilization"}
    spec = Job.from_values({role.name: {"model": "m", "top-p": 0.5, "max_tokens": 9}}).spec(role)
    assert (spec.model, spec.decoding.top_p, spec.decoding.max_tokens) == ("m", 0.5, 9)
    with pytest.raises(InputError, match=f"^{role.flag('top_p')} must be at most 1"):
        Job({role.name_of("top_p"): 2})
